package programs

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// condaPackage returns the conda-forge package that holds a program.
func condaPackage(name string) (spec string, ok bool) {
	switch name {
	case "etcd", "actionlint", "coredns":
		return name, true
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl":
		return "kubernetes-server=1.34", true
	case "kubelet", "kube-proxy":
		return "kubernetes-node=1.34", true
	case "helm":
		return "kubernetes-helm", true
	}
	return "", false
}

// fetch installs a package in the cache. None of these programs depends on
// where its prefix is, so the prefix may be renamed.
func fetch(ctx context.Context, name, spec string) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "conda", strings.ReplaceAll(spec, "=", "-"))
	err = Once(ctx, prefix, "fetching "+spec+" from conda-forge", func(draft string) error {
		for _, installer := range []string{"micromamba", "mamba", "conda"} {
			if path, err := exec.LookPath(installer); err == nil {
				_, err := Output(exec.CommandContext(ctx, path, "create", "--yes", "--prefix", draft,
					"--override-channels", "--channel", "conda-forge", spec))
				return err
			}
		}
		return fmt.Errorf("it is %w; install micromamba or conda so that the lab can fetch it, or put it on PATH", ErrMissing)
	})
	if err != nil {
		return "", fmt.Errorf("cannot get %s: %w", name, err)
	}
	return filepath.Join(prefix, "bin", name), nil
}
