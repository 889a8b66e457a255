"""The page of `tenure report --html`, in a real browser where there is one."""

import shutil

import pytest

from tenure._page import render

MIB = 1 << 20
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def frame(name, place, size, *children, library=False):
    return {"name": name, "place": place, "library": library, "bytes": size, "children": children}


def heap(name, **fields):
    figures = ("peak_live_bytes", "peak_reserved_bytes", "outside_bytes", "peak_seconds")
    timeline = {"seconds": [], "reserved": [], "libraries": []}
    empty = {"timeline": timeline, "flame": None, "map": [], "labels": []}
    return {"name": name, **dict.fromkeys(figures, 0), **empty, **fields}


def report(**fields):
    lists = {name: [] for name in ("notes", "heaps", "leaks", "growing", "misuses", "failures")}
    return {"title": "train.py", **lists, **fields}


def sample(text=None):
    """A small report. Given a text, it has that wherever a user's text can go."""
    torch, line = text or "torch", text or "model.py:7"
    hook = frame("hook", "hooks.py:3", 20 * MIB)
    # Two ways through a library lead to one line.
    ways = [frame(name, "nn.py:1", 20 * MIB, hook, library=True) for name in ("call", "apply")]
    stacks = (
        frame(text or "forward", line, 60 * MIB, *ways),
        frame("load", "data.py:9", 30 * MIB),
        frame("worker", "threads.py:2", 10 * MIB, library=True),
    )
    libraries = [
        {"name": torch, "live": [0, 70 * MIB, 5 * MIB]},
        {"name": "cupy", "live": [MIB, 30 * MIB, 0]},
    ]
    blocks = [[0, 70 * MIB, 0], [98 * MIB, 30 * MIB, 1]]
    device = heap(
        text or "device 0",
        peak_live_bytes=100 * MIB,
        peak_reserved_bytes=128 * MIB,
        outside_bytes=300 * MIB,
        peak_seconds=1.0,
        timeline={"seconds": [0, 1.0, 4.0], "reserved": [128 * MIB] * 3, "libraries": libraries},
        flame=frame("all", "", 100 * MIB, *stacks),
        map=[{"process": text or "1", "start": "0x7f00", "bytes": 128 * MIB, "blocks": blocks}],
        labels=[{"library": torch, "place": line}, {"library": "cupy", "place": "data.py:9"}],
    )
    return report(
        title=text or "train.py",
        notes=[text or "The trace was cut short."],
        heaps=[heap("host"), device],
        leaks=[
            {"heap": "host", "place": line, "library": torch, "bytes": 5 * MIB, "blocks": 2}
            | {"summary": "kept growing", "stack": [[line, 0], ["nn.py:1", 1]]}
        ],
        misuses=[{"what": "overrun", "count": 1, "at": line, "allocated_at": line, "freed_at": ""}],
    )


def full_heap(name, path):
    """A heap with as much of everything as a report may hold."""
    large = 10**11
    chain = frame("leaf", path(0), large)
    for depth in range(98):
        chain = frame(f"call_{depth}", path(depth), large, chain)
    leaves = [frame(f"function_{each}", path(each), large) for each in range(2900)]
    values = [large + each for each in range(1000)]
    libraries = [{"name": f"library {each}", "live": values} for each in range(8)]
    seconds = [each / 7 for each in range(1000)]
    stretch = {"process": "1", "start": "0x7f0000000000", "bytes": large}
    blocks = [[each * 10**9, 10**8, 4900 + each] for each in range(78)]
    return heap(
        name,
        peak_live_bytes=2901 * large,
        timeline={"seconds": seconds, "reserved": values, "libraries": libraries},
        flame=frame("all", "", 2901 * large, chain, *leaves),
        map=[{**stretch, "blocks": blocks}] * 64,
        labels=[{"library": "library 0", "place": path(each)} for each in range(5000)],
    )


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        pytest.skip("there is no Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report's page. Any error, dialog or request for more than the page fails the test."""
    page, path = browser.new_page(), tmp_path / "report.html"
    trouble, requests = [], set()
    page.context.set_offline(True)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.add(request.url))

    def show(data, width=1280):
        path.write_text(render(data), encoding="ascii")
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert trouble == []
    assert requests == {path.as_uri()}


def tip(page):
    return " ".join(page.locator("#tip span").all_text_contents())


def hover(page, selector, across=0.5):
    """The tip for a point that far across the first match."""
    box = page.evaluate(
        """(selector) => {
            const element = document.querySelector(selector);
            element.scrollIntoView({ block: "center" });
            return element.getBoundingClientRect().toJSON();
        }""",
        selector,
    )
    page.mouse.move(box["x"] + across * box["width"], box["y"] + box["height"] / 2)
    return tip(page)


def frames(page):
    return [label.split()[0] for label in page.locator(".frame").all_text_contents()]


def test_the_largest_heap_is_drawn_and_answers_the_pointer(show):
    page = show(sample())
    assert page.locator("dd").all_text_contents() == ["100.0 MiB", "1 s", "128.0 MiB", "300.0 MiB"]
    assert "cupy 30.0 MiB torch 70.0 MiB" in hover(page, "#timeline")
    assert hover(page, "#map .colour-0").startswith("model.py:7 torch 70.0 MiB")
    assert "28.0 MiB" in hover(page, "#map .gap", across=0.65)
    assert "model.py:7torchhost5.0 MiB2" in page.text_content("#leaks")
    assert "None." in page.text_content("#growing")

    assert frames(page) == ["all", "forward", "hook", "load", "(inside"]
    assert hover(page, ".frame:nth-child(3)") == "hook hooks.py:3 40.0 MiB, 40.0% of the peak"
    page.click(".frame:nth-child(2)")
    assert frames(page) == ["all", "forward", "hook"]
    page.click("#reset")
    assert "load" in frames(page)
    page.check("#libraries")
    assert frames(page) == ["all", "forward", "call", "hook", "apply", "hook", "load", "worker"]


def test_the_keyboard_reaches_everything(show):
    page = show(sample())

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return tip(page)

    page.focus("#heaps :checked")
    assert press("Tab").startswith("At 1 s 100.0 MiB live")
    assert press("ArrowRight").startswith("At 4 s 5.0 MiB live")
    assert press("Tab", "Tab", "ArrowDown", "ArrowRight", "Enter").startswith("load data.py:9")
    assert frames(page) == ["all", "load"]
    assert press("Escape").startswith("all")
    press("Tab", "Enter")
    assert not page.is_visible("#leaks .stack")
    assert press("Tab", "ArrowRight", "ArrowRight").startswith("data.py:9 cupy")
    page.focus("#heaps :checked")
    press("ArrowRight")
    assert page.locator(".chart").all_text_contents() == ["None."] * 3


MARKUP = """</script><!--<script><img src=x onerror="alert('1')">&amp; $data ${script} \\u003c"""


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (MARKUP + "é\u2028\udc80\u202e\0", MARKUP + r"é\u2028\udc80\u202e\x00"),
        ("__proto__", "__proto__"),
        ("/a" * 50_000 + ".py:7", "/a" * 128 + "..." + "/a" * 380 + ".py:7"),
    ],
    ids=["markup", "prototype", "long"],
)
def test_users_text_stays_text_and_fits_a_phone(show, text, shown):
    page = show(sample(text), width=400)
    for selector in (
        "#title",
        "#notes li",
        "#timeline-legend li",
        "#leaks td",
        "#leaks .stack li",
        "#misuses td.place",
    ):
        assert page.text_content(selector) == shown
    for selector in ("#timeline", ".frame:nth-child(2)", "#map .colour-0"):
        assert shown in hover(page, selector)
    assert page.locator("img, script").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_charts_follow_the_window_from_no_width_at_all(show):
    page = show(sample(), width=1)
    page.set_viewport_size({"width": 800, "height": 900})
    width = page.evaluate("document.getElementById('map').clientWidth")
    page.wait_for_selector(f'#map > svg[width="{width}"]')


def test_a_failed_allocation_is_on_the_timeline_with_its_limit_and_holders(show):
    data = sample()
    data["heaps"][1] |= {"outside_own_bytes": 100 * MIB, "outside_others_bytes": 200 * MIB}
    holder = {"place": MARKUP, "bytes": 60 * MIB, "summary": "60 blocks of 1.0 MiB"}
    failure = {"heap": "device 0", "seconds": 2.0, "bytes": 50 * MIB, "place": "model.py:8"}
    failure |= {"bound_bytes": 140 * MIB, "is_limit": True, "live_bytes": 99 * MIB}
    page = show(data | {"failures": [failure | {"holders": [holder]}]})
    assert page.text_content("#timeline .alert") == "limit 140.0 MiB"
    assert hover(page, "#timeline line.failure") == (
        f"Failed at 2 s 50.0 MiB model.py:8 live, of the limit 140.0 MiB 99.0 MiB {MARKUP} 60.0 MiB"
    )
    assert page.inner_text("#failures li") == f"60.0 MiB {MARKUP} \u00b7 60 blocks of 1.0 MiB"
    assert page.locator("#leaks li").all_inner_texts() == ["model.py:7", "nn.py:1"]
    assert page.locator("dd").all_text_contents()[3:] == ["100.0 MiB", "200.0 MiB"]


def test_a_report_of_nothing_says_so(show):
    page = show(report())
    assert page.is_visible("#no-heap")
    assert not page.is_visible("#timeline")
    assert page.locator(".none").all_text_contents() == ["None."] * 3


def test_a_heap_at_its_bounds_is_drawn(show):
    page = show(report(heaps=[full_heap("device 0", lambda each: f"a.py:{each}")]))
    assert page.locator("#map .colour-0").count() >= 64 * 78
    assert page.locator(".area").count() == 8


def test_the_policy_allows_nothing_from_elsewhere():
    assert '"Content-Security-Policy" content="default-src \'none\';' in render(report())


def test_long_texts_that_repeat_are_kept_whole_and_once():
    folder = "/folder" * 100
    heaps = [
        full_heap(f"device {each}", lambda line: f"{folder}:{line % 500}") for each in range(8)
    ]
    page = render(report(heaps=heaps))
    assert len(page) < 5_000_000
    assert page.count(f'"{folder}:499"') == 1


def test_texts_and_rows_are_cut_to_keep_the_page_under_5_mb():
    def full(number):
        return full_heap(f"device {number}", lambda line: f"{'/folder' * 40}/{number}.py:{line}")

    page = render(report(heaps=list(map(full, range(8))), leaks=sample()["leaks"] * 100_000))
    assert len(page) < 5_000_000
    assert '7.py:4999"' in page
