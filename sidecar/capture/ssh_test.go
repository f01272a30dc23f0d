package capture

import (
	"io/fs"
	"slices"
	"testing"
	"testing/fstest"
)

func TestSSHPorts(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	socket := func(inode string) *fstest.MapFile {
		return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("socket:[" + inode + "]")}
	}
	root := fstest.MapFS{
		"etc/ssh/sshd_config":                    file("#Port 1\n  port=2201\r\nInclude sshd_config.d/*.conf /etc/ssh/loop\nListenAddress fd00::2\nMaxSessions 3\n"),
		"etc/ssh/sshd_config.d/a.conf":           file("ListenAddress 10.0.0.2:2202\nListenAddress [fd00::2]:2203 rdomain a"),
		"etc/ssh/loop":                           file("Include loop"),
		"etc/systemd/system/ssh.socket.d/a.conf": file("[Socket]\nListenStream=\nListenStream=2204\n"),
		"proc/1/comm":                            file("sshd\n"), "proc/1/fd/3": socket("1"), "proc/1/fd/4": socket("2"),
		"proc/2/comm": file("nginx\n"), "proc/2/fd/3": socket("3"),
	}
	listeners := []listener{{port: 2205, inode: "1"}, {port: 8080, inode: "2", uid: 1000}, {port: 80, inode: "3"}}
	if got, want := sshPorts(root, listeners, []uint16{80, 2205, 8080}), []uint16{22, 2201, 2202, 2203, 2204, 2205}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
