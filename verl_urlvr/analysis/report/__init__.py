"""`urlvr report`: read run directories, group the runs by experiment, and render charts into one page."""
