import pytest

from fetchcache import DocumentError
from tests.documents.samples import pdf, read


def text_of(*pages, **options):
    return read(pdf(*pages, **options), "application/pdf").text


def lines(*texts):
    return " ".join(f"({text}) Tj T*" for text in texts)


def unembedded(encoding, ordering):
    descriptor = "<</Type/FontDescriptor/FontName/Absent/Flags 6/FontBBox[0 0 1000 1000]>>"
    return (
        f"<</Type/Font/Subtype/Type0/BaseFont/Absent/Encoding/{encoding}/DescendantFonts[<</Type"
        f"/Font/Subtype/CIDFontType0/BaseFont/Absent/FontDescriptor{descriptor}"
        f"/CIDSystemInfo<</Registry(Adobe)/Ordering({ordering})/Supplement 0>>>>]>>"
    )


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (lines("a long experi-", "ment"), "a long experiment"),
        (lines("a cold-water reef in cold-", "water seas"), "a cold-water reef in cold-water seas"),
        (lines("the Navier-", "Stokes equations"), "the Navier-Stokes equations"),
        (lines("net work, network, net-", "work"), "net work, network, network"),
    ],
)
def test_a_word_broken_at_a_lines_end_is_mended(page, expected):
    assert text_of(page) == expected


def test_exponents_and_indices_keep_their_meaning():
    small = "/F1 8 Tf {} Ts ({}) Tj /F1 12 Tf 0 Ts".format
    page = f"(6 x 10) Tj {small(4, 23)} ( of H) Tj {small(-3, 2)} (O in 2019) Tj T* (12 more) Tj"
    assert text_of(page) == "6 x 10^23 of H_{2}O in 2019\n12 more"
    assert text_of(f"(aged 70) Tj {small(4, 1)} (/2) Tj") == "aged 70 1/2"


@pytest.mark.parametrize("step", ["12 0", "0 -14"], ids=["across", "down"])
def test_text_in_a_font_that_is_not_embedded(step):
    words = "海带森林吸收碳"
    one_by_one = " ".join(f"<{ord(it):04X}> Tj {step} Td" for it in words)
    assert text_of(one_by_one, font=unembedded("UniGB-UCS2-H", "GB1")) == words


def test_glyphs_that_stand_for_no_characters_are_an_error():
    glyphs = "".join(f"{n:04X}" for n in range(900, 930))
    with pytest.raises(DocumentError, match="fonts"):
        text_of(f"<{glyphs}> Tj", font=unembedded("Identity-H", "Identity"))


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("( Kelp and  Node.js )", "Kelp and Node.js"),
        ("<FEFF004BD800>", None),
        *[
            (f"({it})", None)
            for it in ("untitled", "Microsoft Word - draft", "paper.dvi", "Slide 1", "ms_v2", "")
        ],
    ],
)
def test_a_broken_title_or_a_tools_is_none(title, expected):
    document = read(pdf("Kelp", title=title), "application/pdf")
    assert (document.text, document.title) == ("Kelp", expected)


def test_the_words_beside_a_drop_capital_are_no_exponent():
    page = "/F1 28 Tf (T) Tj /F1 10 Tf 19 12 Td (HE kelp grows) Tj 0 -12 Td (and grows) Tj"
    assert text_of(page).replace("T\n", "T") == "THE kelp grows\nand grows"


def test_the_words_after_a_large_bracket_are_no_index():
    page = r"(divide f) Tj /F1 16 Tf 8 Ts (\001) Tj 0 Ts /F1 12 Tf 52 0 Td (2 by three) Tj"
    assert "_" not in text_of(page)


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            lines("see https://kelp.org/sea-", "weed or seaweed"),
            "see https://kelp.org/sea-weed or seaweed",
        ),
        (lines("pass --dry-", "run"), "pass --dry-run"),
        (lines("pre-", "and post-war"), "pre- and post-war"),
        (lines("the best of state-of-", "the-art"), "the best of state-of-the-art"),
        (lines("a sea-kelp-farm, a sea-kelp-", "farm"), "a sea-kelp-farm, a sea-kelp-farm"),
        (lines("a well-under-", "stood reef"), "a well-understood reef"),
    ],
)
def test_a_hyphen_that_was_written_survives_a_lines_end(page, expected):
    assert text_of(page) == expected


def test_an_accent_that_is_drawn_over_a_letter_is_put_on_it():
    page = r"[(Schr\310) 444 (odinger and Poincar\302) 444 (e say it\302s so)] TJ"
    assert text_of(page) == "Schrödinger and Poincaré say it´s so"


@pytest.mark.parametrize("turn", ["0 1 -1 0", "0 -1 1 0", "1 0 0.2 1"])
def test_exponents_in_text_that_is_set_sideways_or_slanted(turn):
    page = f"{turn} 300 400 Tm (3 x 10) Tj /F1 8 Tf 4 Ts (5) Tj /F1 12 Tf 0 Ts ( in 2019) Tj"
    assert text_of(page) == "3 x 10^5 in 2019"


def button(state, flags=0):
    return f"/FT/Btn/Ff {flags}/V/{state}/AS/{state}/AP<</N<</Yes 5 0 R/Off 5 0 R>>>>"


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("/FT/Tx/V(Ada Lovelace)", ["f1: Ada Lovelace"]),
        ("/FT/Tx/TU(Your name:)/V<FEFF005A006F00EB>", ["Your name: Zoë"]),
        (r"/FT/Tx/Ff 4096/V(1 Reef Road\rKelpton)", ["f1: 1 Reef Road", "Kelpton"]),
        (button("Yes"), ["f1: Yes"]),
        (button("Yes", flags=1 << 15), ["f1: Yes"]),
        ("/FT/Ch/Ff 131072/Opt[[(fr)(France)][(no)(Norway)]]/V(no)", ["f1: Norway"]),
        ("/FT/Ch/Ff 393216/Opt[(France)]/V(Typed in)", ["f1: Typed in"]),
        ("/FT/Ch/Ff 2097152/Opt[(a)(b)(c)]/V[(a)(c)]", ["f1: a, c"]),
        ("/FT/Tx", []),
        (button("Off"), []),
        (button("Yes", flags=1 << 16), []),
        ("/FT/Tx/F 2/V(hidden)", []),
        ("/FT/Tx/Ff 8192/V(a password)", []),
    ],
)
def test_a_filled_field_follows_its_page(field, expected):
    text = text_of("Application", "Notes", fields=[f"/T(f1){field}"])
    assert text.split("\n") == ["Application", *expected, "", "Notes"]


def test_a_form_with_xfa_too_gives_its_fields_in_order_and_quietly(caplog):
    fields = ["/FT/Tx/T(b)/V(1)", "/FT/Tx/T(a)/V(2)"]
    assert text_of("Tax", fields=fields, form="/XFA[]") == "Tax\nb: 1\na: 2"
    assert caplog.records == []
