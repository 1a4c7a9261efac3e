"""What has been filled in on a page of a PDF form, which is no part of its text layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_ushort, cast, create_string_buffer
from typing import Any

import pypdfium2.raw as pdfium

_UNSEEN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD = 1 << 13
_TICKED = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_CHOSEN = (pdfium.FPDF_FORMFIELD_COMBOBOX, pdfium.FPDF_FORMFIELD_LISTBOX)


@contextmanager
def form_of(pdf: Any) -> Iterator[Any]:
    """PDFium's handle, or None. `init_forms` would log a warning for each form that has XFA too."""
    if pdf.get_formtype() == pdfium.FORMTYPE_NONE:
        yield None
        return
    config = pdfium.FPDF_FORMFILLINFO(version=2, xfa_disabled=True)
    form = pdfium.FPDFDOC_InitFormFillEnvironment(pdf, config)
    try:
        yield form
    finally:
        pdfium.FPDFDOC_ExitFormFillEnvironment(form)


def filled_fields(form: Any, page: Any) -> Iterator[str]:
    """A `label: value` line for each field that shows a value."""
    if not form:
        return
    pdfium.FORM_OnAfterLoadPage(page, form)
    try:
        for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
            field = pdfium.FPDFPage_GetAnnot(page, index)
            if not pdfium.FPDFAnnot_GetFlags(field) & _UNSEEN and (value := _value(form, field)):
                label = _text(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, field)
                label = label or _text(pdfium.FPDFAnnot_GetFormFieldName, form, field)
                yield f"{label.removesuffix(':')}: {value}"
            pdfium.FPDFPage_CloseAnnot(field)
    finally:
        pdfium.FORM_OnBeforeClosePage(page, form)


def _value(form: Any, field: Any) -> str:
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, field)
    if kind in _TICKED and pdfium.FPDFAnnot_IsChecked(form, field):
        return _text(pdfium.FPDFAnnot_GetFormFieldExportValue, form, field)
    if kind in _CHOSEN:
        options = range(pdfium.FPDFAnnot_GetOptionCount(form, field))
        chosen = [it for it in options if pdfium.FPDFAnnot_IsOptionSelected(form, field, it)]
        labels = [_text(pdfium.FPDFAnnot_GetOptionLabel, form, field, it) for it in chosen]
        return ", ".join(labels) or _text(pdfium.FPDFAnnot_GetFormFieldValue, form, field)
    is_text = kind == pdfium.FPDF_FORMFIELD_TEXTFIELD
    if is_text and not pdfium.FPDFAnnot_GetFormFieldFlags(form, field) & _PASSWORD:
        return _text(pdfium.FPDFAnnot_GetFormFieldValue, form, field)
    return ""


def _text(get: Any, *arguments: Any) -> str:
    buffer = create_string_buffer(get(*arguments, None, 0))
    get(*arguments, cast(buffer, POINTER(c_ushort)), len(buffer))
    text = buffer.raw.decode("utf-16-le", "replace").replace("\0", "")
    return "\n".join(text.strip().splitlines())
