package state

import (
	"errors"
	"os"
	"time"
)

const updatesFile = "updates.json"

// UpdaterDir is the absolute path of the updater's own directory.
type UpdaterDir string

// Updates is what the updater remembers. Agents of other versions read it, so its fields keep their meaning.
type Updates struct {
	// Trial is the update under way, if any.
	Trial *UpdateTrial `json:"trial,omitempty"`
	// Rejected is the last change that the host refused or undid, and Rejection says why.
	Rejected  string `json:"rejected,omitempty"`
	Rejection string `json:"rejection,omitempty"`
	// Passed and Previous are the file names of the last package that passed its trial, and of the one that it replaced.
	Passed   string `json:"passed,omitempty"`
	Previous string `json:"previous,omitempty"`
}

// UpdateRequest is an update that the plane has permitted.
type UpdateRequest struct {
	Change       string        `json:"change"`
	Version      string        `json:"version"`
	ReadyTimeout time.Duration `json:"readyTimeout"`
	Soak         time.Duration `json:"soak"`
}

// UpdateStep is what the updater does next. Each can be done again after a power cut.
type UpdateStep string

// The values of UpdateStep.
const (
	UpdateInstall UpdateStep = "install"
	UpdateWatch   UpdateStep = "watch"
	UpdateUndo    UpdateStep = "undo"
)

// UpdateTrial is an update that may yet be undone.
type UpdateTrial struct {
	UpdateRequest
	// From and To are the file names of the two packages.
	From string     `json:"from"`
	To   string     `json:"to"`
	Step UpdateStep `json:"step"`
	// Linked and Serving name the workloads that were so before the update. A whole host's name is empty.
	Linked  []string `json:"linked,omitempty"`
	Serving []string `json:"serving,omitempty"`
	// Interruptions counts the times that the updater has had to pick the trial up again.
	Interruptions int    `json:"interruptions,omitempty"`
	Waiting       string `json:"waiting,omitempty"`
}

// Updates returns what is stored, or the zero value.
func (d UpdaterDir) Updates() (Updates, error) {
	updates, _, err := read[Updates](Dir(d), updatesFile)
	return updates, err
}

// SaveUpdates stores it.
func (d UpdaterDir) SaveUpdates(updates Updates) error { return write(Dir(d), updatesFile, updates) }

// AgentPackages is where the agent's own packages are downloaded.
func (d Dir) AgentPackages() string { return d.path(agentPackagesDir) }

// storedFile is one JSON file of the host or of a workload, and the way to read it from a state directory.
type storedFile struct {
	workload, name string
	read           func(Dir) error
}

func (f storedFile) in(d Dir) string { return d.Of(f.workload).path(f.name) }

func (d Dir) storedFiles() []storedFile {
	files := []storedFile{{"", identityFile, func(d Dir) error { _, err := d.Identity(); return err }}}
	names, _ := d.WorkloadNames()
	for _, name := range append(names, "") {
		files = append(files,
			storedFile{name, bootFile, func(d Dir) error { _, err := d.Of(name).Boot(); return err }},
			storedFile{name, cordonsFile, func(d Dir) error { _, err := d.Of(name).Cordons(); return err }},
			storedFile{name, workloadFile, func(d Dir) error { _, err := d.Workload(name); return err }})
	}
	return files
}

// BackUp copies the state's JSON files to another directory.
func (d Dir) BackUp(backup Dir) error {
	for _, file := range d.storedFiles() {
		if err := errors.Join(os.MkdirAll(string(backup.Of(file.workload)), 0o700), file.copy(d, backup)); err != nil {
			return err
		}
	}
	return nil
}

// RestoreUnreadable puts back from a backup each file that this version of the agent cannot read, and returns their paths.
// The others stay, since they know of the sidecars that run now.
func (d Dir) RestoreUnreadable(backup Dir) (restored []string, err error) {
	for _, file := range d.storedFiles() {
		if problem := file.read(d); errors.Is(problem, ErrNewer) || errors.Is(problem, ErrDamaged) {
			restored, err = append(restored, file.in(d)), errors.Join(err, file.copy(backup, d))
		}
	}
	return restored, err
}

// copy makes the file in one directory what it is in another, where it may be missing.
func (f storedFile) copy(from, to Dir) error {
	data, err := os.ReadFile(f.in(from))
	if errors.Is(err, os.ErrNotExist) {
		return os.RemoveAll(f.in(to))
	} else if err != nil {
		return err
	}
	return to.Of(f.workload).replace(f.name, data)
}
