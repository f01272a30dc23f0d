package programs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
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
	case "tofu":
		return "opentofu=1.11", true
	}
	return "", false
}

// TerraformProvider returns the directory of one of HashiCorp's providers, which holds VERSION/OS_ARCH/ as in a mirror.
func TerraformProvider(ctx context.Context, name string, major int) (string, error) {
	program := "terraform-provider-" + name
	inBin, err := fetch(ctx, program, fmt.Sprintf("%s=%d", program, major))
	if err != nil {
		return "", err
	}
	prefix := filepath.Dir(filepath.Dir(inBin))
	found, _ := fs.Glob(os.DirFS(prefix), "plugins/*/hashicorp/"+name)
	if len(found) != 1 {
		return "", fmt.Errorf("%s does not hold %s; delete it, and the lab fetches it again", prefix, program)
	}
	return filepath.Join(prefix, found[0]), nil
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
