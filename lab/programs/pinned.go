package programs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// pinned is a Go tool whose version is fixed by a module under tools/.
type pinned struct {
	name, module, pkg, tags string
}

func pinnedTool(name string) (pinned, bool) {
	for _, tool := range []pinned{
		{"pilot-agent", "istio", "istio.io/istio/pilot/cmd/pilot-agent", "agent"},
		{"pilot-discovery", "istio", "istio.io/istio/pilot/cmd/pilot-discovery", ""},
		{"istioctl", "istioctl", "istio.io/istio/istioctl/cmd/istioctl", ""},
		{"buf", "generate", "github.com/bufbuild/buf/cmd/buf", ""},
		{"controller-gen", "generate", "sigs.k8s.io/controller-tools/cmd/controller-gen", ""},
		{"protoc-gen-go", "generate", "google.golang.org/protobuf/cmd/protoc-gen-go", ""},
		{"protoc-gen-go-grpc", "generate", "google.golang.org/grpc/cmd/protoc-gen-go-grpc", ""},
		{"apidiff", "apidiff", "golang.org/x/exp/cmd/apidiff", ""},
		{"golangci-lint", "lint", "github.com/golangci/golangci-lint/v2/cmd/golangci-lint", ""},
		{"nfpm", "package", "github.com/goreleaser/nfpm/v2/cmd/nfpm", ""},
		{"ec2-metadata-mock", "ec2mock", "github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock", ""},
	} {
		if tool.name == name {
			return tool, true
		}
	}
	return pinned{}, false
}

// find builds the tool once for each content of its module's go.mod.
func (p pinned) find(ctx context.Context) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	module := filepath.Join(checkout, "tools", p.module)
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(pins)
	path := filepath.Join(cache, "tools", fmt.Sprintf("%s-%x", p.module, digest[:6]), p.name)
	err = Once(ctx, path, "building "+p.name+", which takes minutes the first time only", func(draft string) error {
		build := exec.CommandContext(ctx, "go", "build", "-C", module, "-buildvcs=false", "-tags="+p.tags, "-ldflags=-s -w", "-o", draft, p.pkg)
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=", "GOARCH=")
		_, err := Output(build)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("cannot build %s: %w", p.name, err)
	}
	return path, nil
}

// IstioSource returns the directory of the pinned istio.io/istio module.
func IstioSource(ctx context.Context) (string, error) {
	return moduleDir(ctx, "tools/istio", "istio.io/istio")
}

// IstioCRDs returns the file that defines Istio's resources.
func IstioCRDs(ctx context.Context) (string, error) {
	dir, err := moduleDir(ctx, ".", "istio.io/api")
	return filepath.Join(dir, "kubernetes", "customresourcedefinitions.gen.yaml"), err
}

func moduleDir(ctx context.Context, from, module string) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	from = filepath.Join(checkout, from)
	if _, err := Output(exec.CommandContext(ctx, "go", "-C", from, "mod", "download", module)); err != nil {
		return "", fmt.Errorf("cannot download %s: %w", module, err)
	}
	return Output(exec.CommandContext(ctx, "go", "-C", from, "list", "-m", "-f", "{{.Dir}}", module))
}
