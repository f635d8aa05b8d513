"""What a disk may hold after losing power: only what was synced is sure to be there."""

import os
import random
import stat


class PowerCuts:
    """Watches a folder while `os.fsync` is patched with `fsync`. Each `snapshot` adds states that a cut could leave."""

    def __init__(self, root):
        self._root, self._chance = root, random.Random(0)
        self._open = {}  # held, so that no inode number is used twice
        self._synced = {}
        self._top = self._inode(root)
        for folder, _, names in os.walk(root):
            for path in (folder, *(os.path.join(folder, name) for name in names)):
                self.fsync(self._open[self._inode(path)])
        self.states = []

    def fsync(self, fd):
        inode = self._inode(f"/proc/self/fd/{fd}")
        self._synced[inode] = self._now(inode)

    def snapshot(self):
        for keep_new_names in (0, 0.5, 1):
            if (state := self._state(self._top, keep_new_names)) not in self.states:
                self.states.append(state)

    def only_synced(self):
        return self._state(self._top, 0)

    def close(self):
        for fd in self._open.values():
            os.close(fd)

    def _inode(self, path):
        inode = os.stat(path).st_ino
        if inode not in self._open:
            self._open[inode] = os.open(path, os.O_RDONLY)
        return inode

    def _now(self, inode):
        fd = self._open[inode]
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            return os.pread(fd, 1 << 24, 0)
        return (
            {name: self._inode(f"/proc/self/fd/{fd}/{name}") for name in os.listdir(fd)}
            if os.fstat(fd).st_nlink
            else {}
        )

    def _state(self, inode, keep_new_names):
        now = self._now(inode)
        if isinstance(now, bytes):
            return self._synced.get(inode, bytes(len(now) // 2))
        synced = self._synced.get(inode, {})
        chosen = {
            name: (now if self._chance.random() < keep_new_names else synced).get(name)
            for name in sorted({*now, *synced})
        }
        return {name: self._state(child, keep_new_names) for name, child in chosen.items() if child}


def restore(state, path):
    if isinstance(state, bytes):
        path.write_bytes(state)
        return path
    path.mkdir()
    for name, child in state.items():
        restore(child, path / name)
    return path
