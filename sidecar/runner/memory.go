package runner

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// leastNeeded is about what pilot-agent and Envoy take of their own in a small mesh.
const leastNeeded = 64 << 20

// checkMemory allows for a second sidecar that is half as large again as the first, since one that starts holds its configuration twice.
func checkMemory(pid int, free uint64, where string) error {
	if needed := max(leastNeeded, memoryOf(pid)*3/2); free < needed {
		// No figure for what is free, which would make each look a new report.
		return fmt.Errorf("%s has too little free memory for a second sidecar, which needs about %d MiB", where, (needed>>26+1)<<6)
	}
	return nil
}

// memoryOf returns what a process and its children hold that they share with no other.
func memoryOf(pid int) uint64 {
	total := kibibytes(fmt.Sprintf("/proc/%d/status", pid), "RssAnon:") << 10
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			total += kibibytes("/proc/"+child+"/status", "RssAnon:") << 10
		}
	}
	return total
}

// availableMemory has no limit if the kernel does not say.
func availableMemory() uint64 {
	if free := kibibytes("/proc/meminfo", "MemAvailable:"); free != 0 {
		return free << 10
	}
	return math.MaxUint64
}

func kibibytes(file, field string) uint64 {
	text, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(text), field)
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	value, _ := strconv.ParseUint(number, 10, 64)
	return value
}
