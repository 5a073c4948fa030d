"""Presentation of results: terminal output, Markdown, Plotly figures and the HTML report."""
