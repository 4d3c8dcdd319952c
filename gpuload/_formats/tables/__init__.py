"""Users' text files as rows and cells. What the cells mean is for the sources to say."""
