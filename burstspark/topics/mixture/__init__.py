"""A mixture of time-local events on top of TimeUserLDA, which decides the posts of each burst and story."""
