"""The labelling page in real browsers, used as a new user would."""

from contextlib import contextmanager

import pytest
from browser import chromium, firefox, press, settle, type_class, visit
from PIL import Image
from playwright.sync_api import expect
from sitting import Tiles

from tada.data import synthetic
from tada.data.tables.edits import read_audit, read_labels, write_labels
from tada.runtime.errors import TadaError

NEW = synthetic.NEW_CLASS


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return Tiles(tmp_path_factory.mktemp("tiles"))


@pytest.fixture
def sitting(browser, tiles, tmp_path):
    """Starts the server anew, and opens its page."""

    @contextmanager
    def start(*classes, **options):
        with (
            tiles.serving(tmp_path, *classes) as server,
            visit(browser, server.url, **options) as page,
        ):
            settle(page)
            page.server = server
            yield page

    return start


@pytest.fixture
def page(sitting):
    with sitting() as page:
        yield page


def shown(page, where="#stage"):
    return page.locator(f"{where} img").evaluate_all("images => images.map(image => image.alt)")


def click(page, selector):
    page.click(selector)
    settle(page)


def keys(page):
    return page.locator(".answer").evaluate_all(
        "all => Object.fromEntries(all.map(one => [one.value, one.firstChild.textContent]))"
    )


def true_labels(tiles, count):
    return {name: label for label in synthetic.CLASSES for name in tiles.of(label)[:count]}


def test_label_skip_undo_and_redo_are_each_saved_at_once(page, tiles, tmp_path):
    (first,) = shown(page)
    assert page.inner_text("#patient") == f"Patient {tiles.patient[first]}"
    press(page, "2")
    assert read_labels(tmp_path) == {first: "stroma"}
    (second,) = shown(page)
    press(page, "ArrowRight")
    assert shown(page)[0] not in (first, second)
    page.reload()
    press(page, "Control+z")
    assert shown(page) == [second]
    press(page, "Control+z")
    assert (shown(page), read_labels(tmp_path)) == ([first], {})
    press(page, "Control+Shift+z")
    assert (shown(page), read_labels(tmp_path)) == ([second], {first: "stroma"})


def test_a_diagnosis_typed_anywhere_undoes_nothing_and_is_asked_about(page, tmp_path):
    press(page, "1")
    before, (image,) = read_labels(tmp_path), shown(page)
    page.keyboard.type("tubulovillous grade 2")
    assert page.input_value("#name") == "tubulovillous grade 2"
    page.keyboard.press("Enter")
    expect(page.locator("#new-class")).to_contain_text("is not a known class")
    assert (shown(page), read_labels(tmp_path)) == ([image], before)
    click(page, "#use-new")
    assert read_labels(tmp_path) == before | {image: "tubulovillous grade 2"}


def test_a_near_miss_or_a_beginning_is_asked_about(page, tiles, tmp_path):
    for typed, button in (("tumor", "#use-meant"), ("str", "#use-meant"), ("tumor", "#use-new")):
        page.keyboard.type(typed + "\n")
        expect(page.locator("#new-class")).to_contain_text(f'"{typed}" is not a known class. Did')
        click(page, button)
    assert list(read_labels(tmp_path).values()) == ["tumour", "stroma", "tumor"]
    assert "tumor" in {sample.label for sample in tiles.read(tmp_path)}


def test_a_new_class_stays_text(page, tiles, tmp_path):
    name = '=1+<img src=x onerror="fail()">'
    page.click("#name")
    type_class(page, name, new=True)
    assert keys(page)[name] == "4"
    assert "'=1+" in (tmp_path / "labels.csv").read_text()
    assert [sample.label for sample in tiles.read(tmp_path)].count(name) == 1


def test_a_restart_keeps_every_key_and_the_count(sitting, tmp_path):
    with sitting() as page:
        type_class(page, "villous", new=True)
        type_class(page, "adenoma", new=True)
        before = keys(page)
    assert (before["villous"], before["adenoma"]) == ("4", "5")
    with sitting(["acinar", "adenoma", "fat", "stroma", "tumour", "villous"]) as page:
        assert keys(page) == before | {"acinar": "6"}
        assert page.inner_text("#progress") == "2 saved in labels.csv · 46 unlabelled"
    write_labels(tmp_path, {k: v for k, v in read_labels(tmp_path).items() if v != "villous"})
    with sitting() as page:
        page.keyboard.press("4")
        press(page, "5")
        assert list(read_labels(tmp_path).values()) == ["adenoma", "adenoma"]


@pytest.fixture
def unhurried(sitting):
    with sitting(hurried=False) as page:
        yield page


@pytest.mark.parametrize("queue", ["#suggested", "#groups"])
def test_a_double_tap_labels_only_what_was_seen(unhurried, tmp_path, queue):
    page = unhurried
    click(page, queue)
    seen = shown(page)
    # The second tap comes as soon as the next images are loaded, however slow this machine is.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        setTimeout(() => { document.querySelector(".answer").click(); window.tapped = true; }, 100);
    }).observe(document.querySelector("#last"), { childList: true })""")
    page.keyboard.type("11")
    page.wait_for_selector("#last:not(:empty)")
    settle(page)
    assert page.evaluate("window.tapped")
    assert read_labels(tmp_path) == dict.fromkeys(seen, "fat")


def test_undo_brings_a_group_back_without_the_images_left_out(page, tiles, tmp_path):
    click(page, "#groups")
    group = shown(page)
    assert group == [name for name in group if name in tiles.of(NEW)] and len(group) == 12
    page.locator("#stage .picture").first.click()
    type_class(page, NEW, new=True)
    assert read_labels(tmp_path) == dict.fromkeys(group[1:], NEW)
    press(page, "Control+z")
    assert (shown(page), read_labels(tmp_path)) == (group, {})
    assert shown(page, "#stage [aria-pressed=false]") == group[:1]
    press(page, "2")
    assert read_labels(tmp_path) == dict.fromkeys(group[1:], "stroma")


def test_groups_examples_and_nearest_images_after_twenty_labels(sitting, tiles, tmp_path):
    write_labels(tmp_path, labels := true_labels(tiles, 5))
    with sitting() as page:
        for index, name in enumerate(keys(page), 1):
            examples = shown(page, f"#classes > :nth-child({index})")
            assert [labels[example] for example in examples] == [name] * 3
        nearest = shown(page, "#nearest")
        assert page.locator("#nearest span").all_inner_texts() == [labels[n] for n in nearest]
        assert labels[nearest[0]] == tiles.truth[shown(page)[0]]
        click(page, "#groups")
        assert len(shown(page)) >= 3 and labels.keys().isdisjoint(shown(page))


def test_two_sittings_never_overwrite_each_other(sitting, tmp_path):
    with sitting() as one, sitting() as other:
        (image,) = shown(one)
        assert shown(other) != [image]
        press(one, "3")
        for page in (one, other):
            click(page, "#labelled")
            click(page, "#found button")
        press(other, "1")
        press(one, "2")
        expect(one.locator("#problem")).to_contain_text(f'Not saved: {image} is now "fat"')
        press(one, "Control+z")
        expect(one.locator("#problem")).to_contain_text('is now "fat"')
        assert read_labels(tmp_path) == {image: "fat"}


def test_an_image_that_failed_to_load_cannot_be_labelled(page, tiles, tmp_path):
    (image,) = shown(page)
    click(page, "#groups")
    group = shown(page)
    broken = next(name for name in group if name != image)
    with tiles.changing(image) as path:
        path.write_text("damaged")
        click(page, "#suggested")
        page.reload()
        press(page, "1")
        expect(page.locator("#stage")).to_contain_text("could not be loaded")
        assert read_labels(tmp_path) == {}
    with tiles.changing(broken) as path:
        path.unlink()
        click(page, "#groups")
        press(page, "1")
        assert read_labels(tmp_path).keys() == set(group) - {broken}


def test_earlier_labels_are_searched_and_corrected_beside_the_users_columns(
    sitting, tiles, tmp_path
):
    wrong, *fat = tiles.of("fat")[:3]
    lines = [f"{name};fat;" for name in fat] + [f"./{wrong};tumour;ask again"]
    (tmp_path / "labels.csv").write_text("\n".join(["path;label;note", *lines]))
    with sitting() as page:
        click(page, "#labelled")
        assert shown(page, "#found") == [wrong, *reversed(fat)]
        click(page, "#disputed")
        assert shown(page, "#found") == [wrong]
        click(page, "#disputed")
        page.fill("#search", tiles.patient[wrong].lower())
        settle(page)
        assert shown(page, "#found") == [wrong, fat[0]]
        click(page, "#found button")
        assert page.inner_text("#status") == "Labelled tumour"
        press(page, "1")
        assert f"./{wrong};fat;ask again" in (tmp_path / "labels.csv").read_text()
        click(page, "#found button >> nth=1")
        click(page, "#remove")
        assert read_labels(tmp_path) == {fat[1]: "fat", f"./{wrong}": "fat"}


def test_zoom_shows_every_pixel_alone_and_in_a_group(page, tiles, tmp_path):
    def width():
        expect(page.locator("#zoom-scale")).to_contain_text("of 2400 \N{MULTIPLICATION SIGN} 1600")
        return page.locator("#zoom img").bounding_box()["width"]

    (image,) = shown(page)
    with tiles.changing(image) as path:
        Image.new("RGB", (2400, 1600)).save(path)
        page.keyboard.press("Space")
        assert width() == 2400
        page.keyboard.type("1+")
        assert width() == 3600
        left = page.evaluate("document.querySelector('#zoom-pane').scrollLeft")
        page.drag_and_drop("#zoom-pane", "#zoom-pane", target_position={"x": 9, "y": 300})
        assert page.evaluate("document.querySelector('#zoom-pane').scrollLeft") > left
        page.keyboard.press("Escape")
    click(page, "#groups")
    with tiles.changing(next(name for name in shown(page) if name != image)) as path:
        Image.new("RGB", (2400, 1600)).save(path)
        page.click(f"figure:has([alt$='{path.name}']) .enlarge")
        assert width() == 2400
    assert not shown(page, "#stage [aria-pressed=false]") and not read_labels(tmp_path)


def test_the_review_queue_holds_the_flagged_images(sitting, tiles, tmp_path):
    write_labels(tmp_path, dict.fromkeys(tiles.of(NEW)[1:], NEW))
    with sitting() as page:
        assert page.inner_text("#review .count") == "1"
        click(page, "#review")
        assert shown(page) == tiles.of(NEW)[:1]
        assert page.inner_text("#status") == "Flagged: unlike any known image"
        press(page, "4")
        assert "No unlabelled image that the model flagged" in page.inner_text("#empty")


@pytest.mark.parametrize(("button", "meant"), [("#slip-mend", "villous"), ("#slip-keep", "vilous")])
def test_a_slip_typed_into_the_file_is_no_class_until_it_is_meant(
    sitting, tiles, tmp_path, button, meant
):
    *right, slip = tiles.of(NEW)[:3]
    write_labels(tmp_path, {slip: "vilous"} | dict.fromkeys(right, "villous"))
    with sitting() as page:
        assert "vilous" not in keys(page)
        with pytest.raises(TadaError, match=f'"vilous", the label of {slip}.*mean "villous"'):
            tiles.read(tmp_path)
        click(page, button)
        assert set(keys(page)) == {*synthetic.SOURCE_CLASSES, "villous", meant}
        expect(page.locator("#slip")).to_be_hidden()
    assert next(s.label for s in tiles.read(tmp_path) if s.name == slip) == meant


def test_on_a_tablet_every_button_is_on_the_screen(sitting, tiles, tmp_path):
    write_labels(tmp_path, true_labels(tiles, 2))
    classes = [*synthetic.CLASSES, *(f"sessile serrated lesion {n}" for n in range(6))]
    out_of_reach = """all => all.filter(one => {
        const { x, y, width, height } = one.getBoundingClientRect();
        const reached = (y) => one.contains(document.elementFromPoint(x + width / 2, y));
        return !(reached(y + 2) && reached(y + height - 2));
    }).map(one => one.outerHTML)"""
    with sitting(classes, has_touch=True, is_mobile=True) as page:
        for queue in ("#suggested", "#groups"):
            page.tap(queue)
            settle(page)
            for width, height in ((768, 950), (1024, 700)):
                page.set_viewport_size({"width": width, "height": height})
                buttons = page.locator("button:visible:not(.picture), #name")
                assert buttons.evaluate_all(out_of_reach) == []
                assert page.locator("#stage").bounding_box()["height"] > 300
        group = shown(page)
        page.tap(".answer >> nth=9")
        settle(page)
        assert {read_labels(tmp_path)[name] for name in group} == {classes[9]}


def test_the_audit_is_blind_and_its_patients_leave_the_other_queues(sitting, tiles, tmp_path):
    write_labels(tmp_path, true_labels(tiles, 1))
    with sitting() as page:
        click(page, "#reveal")
        click(page, "#audit")
        assert "at most 6 of the 24 patients" in page.inner_text("#empty")
        click(page, "#draw")
        drawn = list(read_audit(tmp_path))
        assert shown(page) == drawn[:1] and not shown(page, "#nearest:visible")
        assert page.is_disabled("#reveal") and page.inner_text("#status") == ""
        press(page, "1")
        assert f"1 of {len(drawn)} answered" in page.inner_text("#about")
        click(page, "#groups")
        audited = {tiles.patient[name] for name in drawn}
        assert audited.isdisjoint(tiles.patient[name] for name in shown(page, "main"))
    assert [sample.name for sample in tiles.read(tmp_path) if sample.is_scored] == drawn[:1]


def test_the_page_says_when_a_label_was_not_saved(page, tmp_path):
    (tmp_path / "labels.csv").write_bytes(b"\0\1\2")
    image = shown(page)
    press(page, "1")
    expect(page.locator("#problem")).to_contain_text("labels.csv")
    assert (tmp_path / "labels.csv").read_bytes() == b"\0\1\2"
    page.server.shutdown()
    page.server.server_close()
    press(page, "1")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    assert shown(page) == image


def test_the_main_path_in_firefox(tiles, tmp_path):
    with tiles.serving(tmp_path) as server, firefox() as tab:

        def then(action, *arguments, **options):
            action(*arguments, **options)
            tab.wait_for("body[aria-busy=false]")
            return tab.text("#caption")

        first = then(tab.goto, server.url)
        second = then(tab.type, "2")
        tab.type("tubulovillous\n")
        tab.wait_for("#new-class[open]")
        then(tab.click, "#use-new")
        assert read_labels(tmp_path) == {first: "stroma", second: "tubulovillous"}
        assert then(tab.type, "z", control=True) == second
        assert read_labels(tmp_path) == {first: "stroma"}

        tab.click("#stage img")
        tab.wait_for("#zoom[open] img[style]")
        assert "of 64" in tab.text("#zoom-scale")
        tab.click("#zoom-close")
        then(tab.click, "#labelled")
        assert then(tab.click, "#found button") == first
        then(tab.type, "1")
        assert read_labels(tmp_path) == {first: "fat"}

        then(tab.click, "#groups")
        size = tab.evaluate("document.querySelectorAll('#stage img').length")
        tab.click("#stage .picture")
        then(tab.click, ".answer[value=tumour]")
        assert list(read_labels(tmp_path).values()) == ["fat"] + ["tumour"] * (size - 1)

        then(tab.click, "#audit")
        drawn = then(tab.click, "#draw")
        then(tab.type, "3")
        assert (read_audit(tmp_path)[drawn], read_labels(tmp_path)[drawn]) == (1, "tumour")
