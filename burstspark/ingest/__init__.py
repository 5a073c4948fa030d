"""Reading and validating posts, bookmarks, follows and side files."""
