"""Small pages and PDFs to extract."""

from fetchcache.documents import extract

PROSE = "Kelp forests take up carbon as they grow, and the café sells none of it. " * 5
MENU = "<ul>" + "".join(f'<li><a href="/{n}">Department {n}</a></li>' for n in range(8)) + "</ul>"
STORY = '<meta property="og:type" content="article">'


def html(head="", body="", prose=PROSE):
    return (
        f"<html><head><title>Kelp</title>{head}</head>"
        f"<body><article><p>{prose}</p></article>{body}</body></html>"
    )


def paragraphs(name, count=4):
    sentence = "went out to the reef at dawn and came back with more notes than anyone could read."
    return "".join(f"<p>{name} {n} {sentence} {sentence.capitalize()}</p>" for n in range(count))


def read(body, content_type="text/html", url="http://h/docs/page", **options):
    body = body if isinstance(body, bytes) else body.encode()
    return extract(body, url=url, content_type=content_type, **options)


def text_of(markup):
    return read(f"<main>{markup}</main>").text


def markdown_of(markup):
    return read(f"<main>{markup}</main>", format="markdown").text


HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"


def pdf(*pages, title="(A paper)", font=HELVETICA, fields=(), form=""):
    """Each page is a line of words, or operators if it has a bracket in it.

    `fields` are on the first page, and `form` is more for the form's dictionary.
    """
    widgets = " ".join(f"{4 + 2 * len(pages) + n} 0 R" for n in range(len(fields)))
    form = f"/AcroForm<</Fields[{widgets}]{form}>>" if fields else ""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{form}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        f"<</Title{title}/CreationDate(D:20200101000000Z)>>",
    ]
    for page in pages:
        operators = page if {*"(<"} & {*page} else f"({page}) Tj"
        stream = f"BT /F1 12 Tf 14 TL 20 700 Td {operators} ET"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<</F1{font}>>>>/Annots[{widgets}]>>",
            f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        ]
        widgets = ""
    objects += [f"<</Type/Annot/Subtype/Widget/Rect[20 20 200 40]{it}>>" for it in fields]
    body = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R/Info 3 0 R>>\n%%EOF".encode()
