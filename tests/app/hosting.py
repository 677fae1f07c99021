"""A Session with no window."""

import queue
import threading
from dataclasses import replace

from trtstudio.app import choices
from trtstudio.app.session import Session


class App:
    """Does for a Session what the window does: runs each job in a thread, and reports back on the test's own."""

    def __init__(self, folder):
        self.calls, self.notices, self.alerts = queue.SimpleQueue(), [], []
        self.noticed, self.finished = self.notices.append, self.alerts.append
        self.session = Session(folder / "home", self.launch, self)
        self.session.settings.update(export_folder=folder / "exports")

    def state_changed(self):
        pass

    def progressed(self, model):
        pass

    def launch(self, make, on_events, on_done):
        supervisor = make(lambda event: self.calls.put((on_events, [event])))
        threading.Thread(target=lambda: self.calls.put((on_done, supervisor.run()))).start()
        return supervisor

    def settle(self, until=lambda: False):
        while self.session.queue.pending and not until():
            call, value = self.calls.get(timeout=120)
            call(value)

    def open(self, *paths):
        self.session.open_paths(paths)
        self.settle()
        return self.session.current

    def change(self, model, **options):
        self.session.change(model, replace(model.options, **options))
        self.settle()

    def answer(self, model, text):
        self.session.change(model, choices.answered(model.options, model.inspection, model.questions[0], text))
        self.settle()

    def convert(self, model):
        self.change(model, precision="fp32")
        self.session.conversions.convert(model)
        self.settle()
