"""Tensors that know their shape and layout, and remember the ONNX nodes that would compute them.

Nothing is written until `emit`, which takes only what the outputs need. So one piece of code for a layer
gives its shapes to a scan and its nodes to a conversion.
"""
