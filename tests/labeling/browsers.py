"""The system's browsers behind one interface.

Playwright drives Chromium. It needs its own patched build of Firefox, so Selenium drives that.
"""

import os
import shutil
from contextlib import closing, contextmanager

import pytest

_CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def _find_program(name, *other_names):
    path = next(filter(None, map(shutil.which, (os.environ.get(name.upper(), name), *other_names))), None)
    return path or pytest.skip(f"no {name} on PATH: install it, or set {name.upper()}")


class ChromiumTab:
    def __init__(self, browser):
        self._page = browser.new_page()
        self.goto = self._page.goto
        self.reload = self._page.reload
        self.evaluate = self._page.evaluate
        self.type_text = self._page.keyboard.type
        self.press_key = self._page.keyboard.press
        self.close = self._page.context.close

    def resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def drag_mouse(self, *positions):
        mouse = self._page.mouse
        mouse.move(*positions[0])
        mouse.down()
        for position in positions[1:]:
            mouse.move(*position)
        mouse.up()


class FirefoxTab:
    def __init__(self, driver):
        self._driver = driver
        driver.switch_to.window(driver.window_handles[0])
        driver.switch_to.new_window("window")
        self._handle = driver.current_window_handle

    def _activate(self):
        self._driver.switch_to.window(self._handle)
        return self._driver

    def _create_actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self._activate(), duration=0)

    def goto(self, url):
        self._activate().get(url)

    def reload(self):
        self._activate().refresh()

    def evaluate(self, function, argument=None):
        return self._activate().execute_script(f"return ({function})(arguments[0])", argument)

    def type_text(self, text):
        from selenium.webdriver import Keys

        self._create_actions().send_keys(text.replace("\n", Keys.RETURN)).perform()

    def press_key(self, combination):
        from selenium.webdriver import Keys

        names = combination.upper().replace("ARROW", "ARROW_").replace("PAGE", "PAGE_").split("+")
        keys = [getattr(Keys, name, name.lower()) for name in names]
        actions = self._create_actions()
        for key in keys:
            actions.key_down(key)
        for key in reversed(keys):
            actions.key_up(key)
        actions.perform()

    def resize(self, width, height):
        self._driver.browsing_context.set_viewport(context=self._handle, viewport={"width": width, "height": height})

    def drag_mouse(self, *positions):
        actions = self._create_actions()
        mouse = actions.w3c_actions.pointer_action
        mouse.move_to_location(*map(round, positions[0])).pointer_down()
        for position in positions[1:]:
            mouse.move_to_location(*map(round, position))
        mouse.pointer_up()
        actions.perform()

    def close(self):
        self._activate().close()


@contextmanager
def _launch_chromium():
    sync_api = pytest.importorskip("playwright.sync_api")
    path = _find_program("chromium")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS)
        yield lambda: closing(ChromiumTab(browser))


@contextmanager
def _launch_firefox():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = _find_program("firefox", "firefox-esr")
    options.add_argument("--headless")
    options.enable_bidi = True
    service = webdriver.FirefoxService(_find_program("geckodriver", ".tools/geckodriver/bin/geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        yield lambda: closing(FirefoxTab(driver))


def launch_browser(name):
    """Return a context manager whose value opens a tab, as a context manager."""
    return {"chromium": _launch_chromium, "firefox": _launch_firefox}[name]()
