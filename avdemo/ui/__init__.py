"""The page. The only code that imports Gradio."""
