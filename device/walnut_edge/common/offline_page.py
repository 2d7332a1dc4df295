"""The start of every report: an HTML file that loads nothing and runs nothing."""


def page_head(title_html: str, style: str) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title_html}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }}
p, li, figure {{ overflow-wrap: anywhere; }}
p, li {{ max-width: 50rem; }}
img {{ max-width: 100%; }}{style}</style>
<h1>{title_html}</h1>
"""
