"""The web console in a browser, and OAuth."""
