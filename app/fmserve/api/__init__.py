"""The public Python face, which `import fmserve` offers. It loads PyArrow only when it is given a table."""
