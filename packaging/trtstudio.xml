<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-darknet-weights">
    <comment>Darknet weights</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.weights"/>
  </mime-type>
  <!-- By content alone: most .cfg files belong to other programs. -->
  <mime-type type="text/x-darknet-cfg">
    <comment>Darknet network</comment>
    <sub-class-of type="text/plain"/>
    <magic priority="60">
      <match type="string" offset="0:256" value="[net]">
        <match type="string" offset="0:2048" value="[convolutional]"/>
      </match>
    </magic>
  </mime-type>
  <mime-type type="application/x-tensorflow-graph">
    <comment>TensorFlow graph</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.pb"/>
  </mime-type>
  <mime-type type="application/x-keras">
    <comment>Keras model</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.keras"/>
  </mime-type>
  <mime-type type="application/x-onnx">
    <comment>ONNX model</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.onnx"/>
  </mime-type>
  <mime-type type="application/x-pytorch">
    <comment>PyTorch model</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.pt"/>
    <glob pattern="*.pt2"/>
    <glob pattern="*.pth"/>
  </mime-type>
  <mime-type type="application/x-safetensors">
    <comment>Model weights</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.safetensors"/>
  </mime-type>
  <mime-type type="application/x-tflite">
    <comment>TensorFlow Lite model</comment>
    <icon name="trtstudio"/>
    <glob pattern="*.tflite"/>
  </mime-type>
</mime-info>
