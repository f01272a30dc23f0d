package install

import (
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// repository serves the apt and dnf repository that `make release` makes, and nothing else that PackageDir holds.
func (h *handler) repository(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("file")
	listed := slices.ContainsFunc([]string{agentPackage + "_*", agentPackage + ".asc", "InRelease", "Packages", "repodata/*"}, func(pattern string) bool {
		matches, _ := path.Match(pattern, name)
		return matches
	})
	file := filepath.Join(h.PackageDir, name)
	if listed && h.PackageDir != "" {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() { //nolint:gosec // No pattern leads out of the directory.
			h.sendInTurn(w, r, file, name, false)
			return
		}
	}
	http.Error(w, "the repository has no such file; only an image from `make release` has a repository", http.StatusNotFound)
}
