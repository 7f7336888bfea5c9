"""From files to files: the converter, voices, chunking, jobs and pairs files."""
