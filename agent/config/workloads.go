package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Declared is the files of one of a host's several workloads.
type Declared struct {
	Name     string
	Settings WorkloadConfig
	// Token is nil if there is none.
	Token *onboardingv1.JoinToken
	// Err says why the files cannot be used.
	Err error
}

// WorkloadFiles are the files that declare a workload.
type WorkloadFiles struct {
	// Settings has the one that is written, and then the other that is read.
	Settings [2]string
	Token    string
}

// WorkloadFiles returns where a workload is declared.
func (s Sources) WorkloadFiles(name string) WorkloadFiles {
	base := filepath.Join(cmp.Or(s.WorkloadsDir, DefaultWorkloadsDir), name)
	return WorkloadFiles{Settings: [2]string{base + ".yaml", base + ".yml"}, Token: base + ".token"}
}

// LoadWorkloads reads the workloads' files, in the order of their names. A fault in one workload's is that workload's alone.
func LoadWorkloads(sources Sources) ([]Declared, error) {
	dir := cmp.Or(sources.WorkloadsDir, DefaultWorkloadsDir)
	files, err := os.ReadDir(dir)
	if err != nil && (dir != DefaultWorkloadsDir || !errors.Is(err, fs.ErrNotExist)) {
		return nil, fmt.Errorf("cannot list the workloads: %w; check the path and its permissions", err)
	}
	var all []Declared
	for _, file := range files {
		extension, path := filepath.Ext(file.Name()), filepath.Join(dir, file.Name())
		name := strings.TrimSuffix(file.Name(), extension)
		// Editors keep hidden files beside the one that is open.
		if extension != ".yaml" && extension != ".yml" || strings.HasPrefix(name, ".") {
			continue
		}
		if twin := slices.IndexFunc(all, func(d Declared) bool { return d.Name == name }); twin >= 0 {
			all[twin].Err = fmt.Errorf("%s has both %s.yaml and %[2]s.yml; keep one", dir, name)
			continue
		}
		d := Declared{Name: name, Err: onboardingv1.CheckWorkloadName(name)}
		if d.Err == nil {
			var tokenErr error
			d.Settings, d.Err = load(input{file: path}, parseWorkload)
			d.Token, tokenErr = load(input{defaultFile: sources.WorkloadFiles(name).Token}, parseToken)
			d.Err = cmp.Or(d.Err, tokenErr)
		}
		all = append(all, d)
	}
	return all, nil
}

// LoadShared reads what a host's several workloads have in common.
func LoadShared(sources Sources) (Config, error) {
	var config Config
	var errs [3]error
	config.Onboarding, errs[0] = load(input{sources.OnboardingFile, DefaultOnboardingFile, EnvOnboarding, sources.OnboardingText}, parseOnboarding)
	config.Agent, errs[1] = LoadAgent(sources)
	config.RootCerts, errs[2] = load(input{sources.RootCertsFile, DefaultRootCertsFile, EnvRootCerts, sources.RootCertsText}, parseRoots)
	return config, errors.Join(errs[:]...)
}

// LoadToken reads the join token of a whole host, which is nil if there is none.
func LoadToken(sources Sources) (*onboardingv1.JoinToken, error) {
	return load(input{sources.JoinTokenFile, DefaultJoinTokenFile, EnvJoinToken, sources.JoinTokenText}, parseToken)
}
