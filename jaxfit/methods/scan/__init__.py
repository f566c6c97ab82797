"""The parts of `find_lines`: seeds between neighbouring points, and a segment grown from one."""
