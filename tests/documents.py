"""Documents, as the libraries that people use make them."""

import datetime
import io

import docx
import nbformat
import openpyxl
import pptx
import xlwt
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas


def saved(document) -> bytes:
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def pdf(*pages: str, password: str | None = None) -> bytes:
    """An empty password only restricts what a reader may do."""
    buffer = io.BytesIO()
    lock = None if password is None else StandardEncryption(password, "owner", strength=128)
    canvas = Canvas(buffer, encrypt=lock)
    pdfmetrics.registerFont(TTFont("Vera", "Vera.ttf"))
    for number, text in enumerate(pages):
        # A standard font, and an embedded one.
        canvas.setFont("Vera" if number % 2 else "Helvetica", 12)
        for row, line in enumerate(text.splitlines()):
            canvas.drawString(72, 720 - 14 * row, line)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def word() -> bytes:
    document = docx.Document()
    document.add_heading("Bericht für 2026", 1)
    paragraph = document.add_paragraph("R&D is ")
    paragraph.add_run("on time").bold = True
    document.add_paragraph("first", style="List Bullet")
    table = document.add_table(2, 2)
    for cell, text in zip(table._cells, ["City", "Sales", "東京", "7"], strict=True):
        cell.text = text
    return saved(document)


def slides() -> bytes:
    deck = pptx.Presentation()
    for title in ["Plan", "Risks & costs", "End"]:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = title
        slide.placeholders[1].text = f"About the {title.lower()}"
    deck.slides[1].notes_slide.notes_text_frame.text = "Speak slowly"
    return saved(deck)


def workbook() -> bytes:
    book = openpyxl.Workbook()
    sales = book.active
    sales.title = "Sales"
    sales.append(["Item", "Price", "When"])
    sales.append(["a|b", 0.1 + 0.2, datetime.date(2026, 3, 1)])
    sales.append(["two\nlines", 12345678901, datetime.datetime(2026, 3, 1, 8, 30)])
    sales.append([True, None, datetime.timedelta(hours=30)])
    sales.append(["Total", "=SUM(B2:B3)"])
    book.create_sheet("Empty")
    book.create_sheet("Notes")["B2"] = "aside"
    return saved(book)


def vast_workbook() -> bytes:
    """Two cells, with billions between them."""
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    return saved(book)


def old_workbook() -> bytes:
    book = xlwt.Workbook()
    sheet = book.add_sheet("Old")
    sheet.write(0, 0, "Größe")
    sheet.write(1, 0, 1.5)
    return saved(book)


def notebook() -> bytes:
    v4 = nbformat.v4
    outputs = [
        v4.new_output("stream", text="hi\n"),
        v4.new_output("execute_result", {"text/plain": "2"}, execution_count=1),
    ]
    cells = [v4.new_markdown_cell("# Sums"), v4.new_code_cell("# ```\n1 + 1", outputs=outputs)]
    return nbformat.writes(v4.new_notebook(cells=cells)).encode()
