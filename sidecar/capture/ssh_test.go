package capture

import (
	"fmt"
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
	}
	var listeners []listener
	var declared []uint16
	run := func(port uint16, uid, name, commandLine string) string {
		dir := fmt.Sprint("proc/", port)
		root[dir+"/comm"], root[dir+"/status"], root[dir+"/cmdline"] = file(name+"\n"), file("Pid:\t1\nUid:\t"+uid+"\t0\t0\t0\n"), file(commandLine)
		listeners, declared = append(listeners, listener{port: port, inode: fmt.Sprint(port)}), append(declared, port)
		return dir
	}
	root[run(2205, "0", "sshd", "")+"/fd/3"] = socket("2205")
	run(2206, "0", "sshd", "sshd: /usr/sbin/sshd -Dp 2206 [listener] 0 of 10-100 startups")
	run(2207, "0", "sshd", "/usr/sbin/sshd\x00-oPort=2207\x00")
	run(2208, "0", "dropbear", "dropbear\x00-p\x0010.0.0.2:2208\x00")
	run(2209, "0", "sshd", "sshd -f /etc/second")
	root["etc/second"] = file("Port 2209")
	root[run(80, "0", "nginx", "nginx -p 80")+"/fd/3"] = socket("80")
	run(81, "1000", "sshd", "sshd -p 81")
	run(82, "0", "sshd", "sshd -p 82")
	listeners[len(listeners)-1].uid = 1000
	if got, want := sshPorts(root, listeners, declared), []uint16{22, 2201, 2202, 2203, 2204, 2205, 2206, 2207, 2208, 2209}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
