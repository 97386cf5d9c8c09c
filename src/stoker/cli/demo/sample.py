"""Writes the PDF that the demo uses when it is given none."""

import colorsys
import math


def report(pages: int) -> bytes:
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(pages))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {pages} /MediaBox [0 0 595 842] >>",
        "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>",
    ]
    for index in range(pages):
        drawing = _drawing(index + 1, pages)
        objects.append(f"<< /Type /Page /Parent 2 0 R /Resources 3 0 R /Contents {5 + 2 * index} 0 R >>")
        objects.append(f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream")
    body, index_lines = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index_lines += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    size = len(objects) + 1
    ending = f"xref\n0 {size}\n{index_lines}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + ending).encode("ascii")


def _drawing(page: int, pages: int) -> str:
    """A banner, a bar chart and its figures, different on every page."""
    colour = " ".join(f"{part:.2f}" for part in colorsys.hsv_to_rgb(page / pages, 0.65, 0.8))
    marks = [f"{colour} rg 0 702 595 140 re f", f"1 g BT /F 54 Tf 50 752 Td (Page {page} of {pages}) Tj ET"]
    for bar in range(12):
        height = round(150 + 110 * math.sin(page / 3 + bar / 2))
        marks.append(f"{colour} rg {50 + 42 * bar} 380 32 {height} re f")
        marks.append(f"0.2 g BT /F 14 Tf 50 {330 - 24 * bar} Td (Boiler {bar + 1} burned {height} kg of coal.) Tj ET")
    return "\n".join(marks)
