"""The chart, the image, the example settings and the operator's pages."""
