package preflight

import (
	"io/fs"
	"strconv"
	"strings"
)

// maxOpenFiles is how many of a process's files are looked at. A server opens its listeners before its connections.
const maxOpenFiles = 1024

type process struct{ dir, name string }

func processes(root fs.FS) (running []process) {
	entries, _ := fs.ReadDir(root, "proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		dir := "proc/" + entry.Name()
		if name, err := fs.ReadFile(root, dir+"/comm"); err == nil {
			running = append(running, process{dir, strings.TrimSpace(string(name))})
		}
	}
	return running
}

// openFiles returns the names of the first files that the process has open.
func (p process) openFiles(root fs.FS) (names []string) {
	file, err := root.Open(p.dir + "/fd")
	if err != nil {
		return nil
	}
	defer file.Close()
	dir, ok := file.(fs.ReadDirFile)
	if !ok {
		return nil
	}
	entries, _ := dir.ReadDir(maxOpenFiles)
	for _, entry := range entries {
		if name, err := fs.ReadLink(root, p.dir+"/fd/"+entry.Name()); err == nil {
			names = append(names, name)
		}
	}
	return names
}
