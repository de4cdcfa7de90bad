collect_ignore = ["builds.py", "stand_in.py"]
