package rundir

import (
	"fmt"
	"io/fs"
)

// An owner is a file's user, group and permissions.
type owner struct {
	uid, gid uint32
	mode     fs.FileMode
}

// A grant is who may open the umad device, and so who may use the folder.
type grant struct {
	uid, gid     uint32
	group, other bool
}

func grantOf(device owner) grant {
	other := device.mode&0o006 == 0o006
	return grant{uid: device.uid, gid: device.gid, group: device.mode&0o060 == 0o060 || other, other: other}
}

// fileMode and folderMode give all access to those who have the device, and none to others.
func (g grant) fileMode() uint32 {
	mode := uint32(0o600)
	if g.group {
		mode |= 0o060
	}
	if g.other {
		mode |= 0o006
	}
	return mode
}

func (g grant) folderMode() uint32 {
	const setgid = 0o2000
	return g.fileMode() | g.fileMode()>>2&0o111 | setgid
}

// trust refuses a folder that someone without the device could have made, or could write to. self has the device.
func (g grant) trust(path string, f owner, self uint32) error {
	// Only a member can give a folder to a group, or make one in a folder that this function has let pass.
	inGroup := g.group && f.gid == g.gid
	switch {
	case g.other:
	case f.uid != 0 && f.uid != self && f.uid != g.uid && !inGroup:
		return fmt.Errorf("%s belongs to user %d, who may not have the umad device; remove it: %w", path, f.uid, fs.ErrPermission)
	case f.mode&0o002 != 0, f.mode&0o020 != 0 && !inGroup:
		return fmt.Errorf("%s (mode %04o, group %d) can be written by users who cannot open the umad device; remove it, or take that access away: %w",
			path, uint32(f.mode.Perm()), f.gid, fs.ErrPermission)
	}
	return nil
}
