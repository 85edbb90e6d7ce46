"""The review page, as a test operates it in any browser."""

import time
from contextlib import contextmanager

_LAPTOP_SIZE = (1366, 768)
_TIMEOUT_SECONDS = 60
_RECORD_ERRORS = """() => {
    window.uncaughtErrors = [];
    addEventListener("error", (event) => uncaughtErrors.push(event.message));
    addEventListener("unhandledrejection", (event) => uncaughtErrors.push(String(event.reason)));
}"""


def wait_until(condition, timeout=_TIMEOUT_SECONDS, describe_state=str):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, describe_state()
        time.sleep(0.05)


class ReviewPage:
    """The methods of its tab, from browsers.py, are also its own."""

    def __init__(self, tab):
        self._tab = tab

    def __getattr__(self, name):
        return getattr(self._tab, name)

    def map_elements(self, selector, function):
        """Return the value of a JavaScript function for each match, after the pending rendering."""
        script = f"""async (selector) => {{
            await new Promise(requestAnimationFrame);
            return Promise.all([...document.querySelectorAll(selector)].map({function}));
        }}"""
        return self.evaluate(script, selector)

    def get_texts(self, selector):
        return self.map_elements(selector, "(element) => element.textContent")

    def get_box(self, selector):
        return self.map_elements(selector, "(element) => element.getBoundingClientRect().toJSON()")[0]

    def get_shown_ids(self):
        return self.map_elements("figure", "(cell) => Number(cell.dataset.id)")

    def wait_for_text(self, selector, text, timeout=_TIMEOUT_SECONDS):
        wait_until(
            lambda: any(text in content for content in self.get_texts(selector)),
            timeout,
            describe_state=lambda: f"{text!r} is not in {self.get_texts(f'{selector}, #error')}",
        )

    def wait_for_status(self, text):
        self.wait_for_text("#status", text)

    def wait_until_loaded(self):
        self.evaluate(_RECORD_ERRORS)
        self.wait_for_text("#progress", "reviewed")

    def wait_until_counted(self):
        (error,) = self.get_texts("#error-text")
        assert not error, error
        wait_until(lambda: self.get_texts("#save-state") == ["Saved"])

    def click(self, selector):
        self.map_elements(selector, "(element) => element.scrollIntoView({ block: 'nearest' })")
        box = self.get_box(selector)
        self.drag_mouse((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))

    def set_value(self, selector, value):
        script = """([selector, value]) => {
            const control = document.querySelector(selector);
            control.value = value;
            for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
        }"""
        self.evaluate(script, [selector, value])

    def go_to_particle(self, particle_id):
        self.type_text(f"#{particle_id}\n")
        self.wait_for_text("#details", f"#{particle_id} ")

    def wait_for_field(self):
        wait_until(lambda: self.map_elements("#scale-bar", "(bar) => !bar.hidden && bar.textContent !== ''")[0])

    def get_screen_position(self, field_shape, row, column):
        """Return the (x, y) of an image pixel, while the whole field is shown."""
        box = self.get_box("#stage")
        height, width = field_shape[-2:]
        scale = min(box["width"] / width, box["height"] / height)
        return (
            box["x"] + box["width"] / 2 + float(column + 0.5 - width / 2) * scale,
            box["y"] + box["height"] / 2 + float(row + 0.5 - height / 2) * scale,
        )


@contextmanager
def open_page(open_tab, url):
    """Yield the loaded page. An uncaught exception in its scripts fails the test."""
    with open_tab() as tab:
        page = ReviewPage(tab)
        page.resize(*_LAPTOP_SIZE)
        page.goto(url)
        page.wait_until_loaded()
        yield page
        assert page.evaluate("() => uncaughtErrors") == []
