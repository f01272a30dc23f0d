package packages_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/imageregistry"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/packages"
)

func sidecarOf(mark string) map[string]string {
	return map[string]string{deb.BootstrapTemplate: "template " + mark, deb.Envoy: "envoy " + mark, deb.PilotAgent: "pilot-agent " + mark}
}

// proxy is laid out as Istio's image is, but for an older Envoy in a lower layer.
func proxy(t *testing.T, architecture, mark string, more ...imageregistry.File) v1.Image {
	files := sidecarOf(mark)
	return imageregistry.Image(t, architecture, append([]imageregistry.File{
		{Name: "etc/os-release", Content: []byte(mark)},
		{Name: "./" + deb.BootstrapTemplate, Content: []byte(files[deb.BootstrapTemplate])},
		{Name: deb.Envoy, Content: []byte("replaced")},
		{Name: "/" + deb.Envoy, Content: []byte(files[deb.Envoy])},
		{Name: deb.PilotAgent, Content: []byte(files[deb.PilotAgent])},
	}, more...)...)
}

func expectSidecar(t *testing.T, pkg []byte, mark string) {
	t.Helper()
	files := map[string]string{}
	err := deb.WalkData(bytes.NewReader(pkg), func(name string, _ *tar.Header, content io.Reader) error {
		text, err := io.ReadAll(content)
		files[name] = string(text)
		return err
	})
	if err != nil || !maps.Equal(files, sidecarOf(mark)) {
		t.Errorf("the package of %q holds %q, %v", mark, files, err)
	}
}

func TestImages(t *testing.T) {
	api := cluster.ForTest(t, cluster.Options{NoCRDs: true})
	registry := imageregistry.Start(t, api.Group)
	programs.Check(t, api.Apply(t.Context(), planeNamespace, strings.Join([]string{
		registry.PullSecret("good", imageregistry.Password), registry.PullSecret("stale", "old-password"),
		strings.ReplaceAll(registry.PullSecret("elsewhere", "other"), registry.Address, "127.0.0.2"),
		`{apiVersion: v1, kind: Secret, metadata: {name: opaque}}`,
	}, "\n---\n")))
	withSecrets := func(t *testing.T, secrets ...string) replica {
		return start(t, packages.Sources{Image: true, PullSecrets: secrets}, kube.Cluster{Client: api.Client, Live: api.Client})
	}
	newReplica := func(t *testing.T) replica { return withSecrets(t, "elsewhere", "good") }
	push := func(t *testing.T, version string, images ...v1.Image) boot.Image {
		registry.Push(t, "istio/proxyv2:"+version, images...)
		return boot.Image{Reference: registry.Address + "/istio/proxyv2:" + version, Version: strings.TrimSuffix(version, "-distroless")}
	}

	t.Run("each architecture gets its own files", func(t *testing.T) {
		image, r := push(t, "1.28.2", proxy(t, "arm64", "arm64"), proxy(t, "amd64", "amd64")), newReplica(t)
		for _, architecture := range []string{"amd64", "arm64"} {
			pkg := r.read(r.find(image, "", architecture))
			expectSidecar(t, pkg, architecture)
			if control, err := deb.ReadControl(bytes.NewReader(pkg)); control != (deb.Control{Package: "istio-sidecar", Version: "1.28.2", Architecture: architecture}) {
				t.Errorf("got %+v, %v", control, err)
			}
		}
		// Pins outlive the build that wrote them, so the layout must never change.
		pkg := r.find(image, "", "amd64")
		if want := "09e8aa71a2e5d7b3ff9a35bc3cb42c3d967f3466306e25f338eb6df5a5f0c9ad"; pkg.GetSha256() != want {
			t.Errorf("the package's digest is %s, not %s", pkg.GetSha256(), want)
		}
		dir := t.TempDir()
		put(t, dir, "a.deb", r.read(pkg))
		if listing, err := programs.Output(exec.Command(programs.Need(t, "dpkg-deb"), "--contents", filepath.Join(dir, "a.deb"))); err != nil || !strings.Contains(listing, deb.Envoy) {
			t.Errorf("dpkg says %s, %v", listing, err)
		}
	})

	t.Run("a compressed copy is kept, and made again after a restart", func(t *testing.T) {
		image := push(t, "30", proxy(t, "amd64", strings.Repeat("compressible ", 1000)))
		sources := packages.Sources{Image: true, PullSecrets: []string{"good"}, CacheDir: t.TempDir()}
		for range 2 {
			r := start(t, sources, kube.Cluster{Client: api.Client, Live: api.Client})
			pkg := r.find(image, "", "amd64")
			file, err := r.OpenCompressed(pkg.GetSha256())
			programs.Check(t, err)
			compressed, err := io.ReadAll(file)
			programs.Check(t, errors.Join(err, file.Close()))
			decoder, err := zstd.NewReader(bytes.NewReader(compressed), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
			programs.Check(t, err)
			if plain, err := io.ReadAll(decoder); err != nil || digestOf(plain) != pkg.GetSha256() || len(compressed) > len(plain)/10 {
				t.Errorf("%d bytes unpack to %d with digest %s (%v), want %v", len(compressed), len(plain), digestOf(plain), err, pkg)
			}
			programs.Check(t, os.WriteFile(file.Name(), []byte("what a crash has left"), 0o600))
		}
	})

	t.Run("another version keeps the variant and drops the digest", func(t *testing.T) {
		old := proxy(t, "amd64", "old")
		digest, _ := old.Digest()
		image, r := push(t, "2.0-distroless", old), newReplica(t)
		image.Reference += "@" + digest.String()
		push(t, "2.1", proxy(t, "amd64", "debug"))
		push(t, "2.1-distroless", proxy(t, "amd64", "distroless"))
		expectSidecar(t, r.read(r.find(image, "2.0", "amd64")), "old")
		expectSidecar(t, r.read(r.find(image, "2.1", "amd64")), "distroless")
	})

	t.Run("replicas agree though the tag moves", func(t *testing.T) {
		original := proxy(t, "amd64", "first")
		image := push(t, "3", original)
		first := newReplica(t).find(image, "", "amd64")
		push(t, "3", proxy(t, "amd64", "second"))
		if second := newReplica(t).find(image, "", "amd64"); second.GetSha256() != first.GetSha256() {
			t.Errorf("one replica has %v and another %v", first, second)
		}
		// A download can reach a replica that has never been asked for the version.
		expectSidecar(t, newReplica(t).read(first), "first")

		digest, _ := original.Digest()
		programs.Check(t, os.Remove(registry.Blob(digest)))
		err := newReplica(t).fails(image, "", "amd64", "no longer has the image")
		_, command, _ := strings.Cut(err.Error(), "`kubectl ")
		command, _, _ = strings.Cut(command, "`")
		_, err = programs.Output(exec.Command(programs.Need(t, "kubectl"), append(strings.Fields(command), "--kubeconfig", api.Kubeconfig, "--cache-dir", t.TempDir())...))
		programs.Check(t, err)
		r := newReplica(t)
		expectSidecar(t, r.read(r.find(image, "", "amd64")), "second")
	})

	t.Run("replicas that pull at once agree", func(t *testing.T) {
		image, replicas := push(t, "4", proxy(t, "amd64", "raced")), []replica{newReplica(t), newReplica(t), newReplica(t)}
		for _, r := range replicas {
			_, _ = r.Find(image, "", "amd64")
		}
		for _, r := range replicas {
			expectSidecar(t, r.read(r.find(image, "", "amd64")), "raced")
		}
	})

	t.Run("each fault is named", func(t *testing.T) {
		r, lone := newReplica(t), push(t, "5", proxy(t, "amd64", "lone"))
		_ = r.fails(lone, "5.99", "amd64", "no such version")
		_ = r.fails(lone, "5+1", "amd64", "not the name of an image")
		_ = r.fails(lone, "../5", "amd64", "cannot be the version")
		_ = r.fails(lone, "", "arm64", "not built for architecture arm64")
		_ = r.fails(lone, "", "riscv64", "Istio builds amd64 and arm64")
		_ = r.fails(push(t, "6", proxy(t, "amd64", ""), proxy(t, "s390x", "")), "", "arm64", "not built for architecture arm64")
		_ = r.fails(push(t, "7", imageregistry.Image(t, "amd64", imageregistry.File{Name: deb.Envoy})), "", "amd64", "lacks /"+deb.PilotAgent)
		_ = r.fails(push(t, "8", proxy(t, "amd64", "", imageregistry.File{Name: deb.Envoy, Link: "../../../../../etc/passwd"})), "", "amd64", "lacks /etc/passwd")
		_ = r.fails(push(t, "8.1", proxy(t, "amd64", "", imageregistry.File{Name: deb.Envoy, Link: "envoy"})), "", "amd64", "more than 4 links")

		_ = withSecrets(t).fails(lone, "", "amd64", "--sidecar-pull-secret")
		_ = withSecrets(t, "stale").fails(lone, "", "amd64", "answers 401")
		_ = withSecrets(t, "absent").fails(lone, "", "amd64", "cannot read pull secret default/absent")
		_ = withSecrets(t, "opaque").fails(lone, "", "amd64", "no valid .dockerconfigjson")
	})

	t.Run("programs behind links", func(t *testing.T) {
		files, r := sidecarOf("linked"), newReplica(t)
		image := push(t, "20", imageregistry.Image(t, "amd64",
			imageregistry.File{Name: "opt/istio/envoy/envoy_bootstrap_tmpl.json", Content: []byte(files[deb.BootstrapTemplate])},
			imageregistry.File{Name: "var/lib/istio", Link: "/opt/istio"},
			imageregistry.File{Name: "usr/bin/envoy-1.28", Content: []byte(files[deb.Envoy])},
			imageregistry.File{Name: "usr/bin/envoy", Link: "envoy-1.28"},
			imageregistry.File{Name: deb.Envoy, Link: "../../bin/envoy"},
			imageregistry.File{Name: deb.PilotAgent, Link: "/usr/bin/pilot-agent"},
			imageregistry.File{Name: "usr/bin/pilot-agent", Content: []byte(files[deb.PilotAgent])},
		))
		expectSidecar(t, r.read(r.find(image, "", "amd64")), "linked")
	})

	t.Run("a mirror stands in for a retired registry", func(t *testing.T) {
		push(t, "21", proxy(t, "amd64", "mirrored"))
		r := start(t, packages.Sources{Image: true, PullSecrets: []string{"good"}, Mirrors: []packages.Mirror{
			{From: "retired.invalid", To: registry.Address + "/wrong"}, {From: "retired.invalid/release", To: registry.Address + "/istio"},
		}}, kube.Cluster{Client: api.Client, Live: api.Client})
		expectSidecar(t, r.read(r.find(boot.Image{Reference: "retired.invalid/release/proxyv2:21", Version: "21"}, "", "amd64")), "mirrored")
	})

	t.Run("the mesh's pull secrets", func(t *testing.T) {
		const injector = `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio-sidecar-injector-canary}, data: {values: 'global: {imagePullSecrets: [%s]}'}}`
		programs.Check(t, api.CreateNamespace(t.Context(), "istio-system"))
		programs.Check(t, api.Apply(t.Context(), "istio-system", registry.PullSecret("istiods", imageregistry.Password)+"\n---\n"+fmt.Sprintf(injector, "absent, stale")))
		image := push(t, "22", proxy(t, "amd64", "private"))
		_ = withSecrets(t).fails(image, "", "amd64", "cannot read pull secret istio-system/absent")
		programs.Check(t, api.Apply(t.Context(), "istio-system", fmt.Sprintf(injector, "absent, elsewhere, istiods")))
		r := withSecrets(t)
		expectSidecar(t, r.read(r.find(image, "", "amd64")), "private")
	})

	t.Run("a layer with the wrong digest is refused", func(t *testing.T) {
		genuine := proxy(t, "amd64", "genuine")
		image := push(t, "9", genuine)
		digests := func(image v1.Image) []v1.Descriptor {
			manifest, err := image.Manifest()
			programs.Check(t, err)
			return manifest.Layers
		}
		// It is as long as the real one, and is a good archive.
		swapped := proxy(t, "amd64", "swapped")
		push(t, "10", swapped)
		content, err := os.ReadFile(registry.Blob(digests(swapped)[4].Digest))
		programs.Check(t, err)
		programs.Check(t, os.WriteFile(registry.Blob(digests(genuine)[4].Digest), content, 0o600))
		_ = newReplica(t).fails(image, "", "amd64", "error verifying sha256")
	})

	t.Run("an outage of the registry spares what is held, and passes", func(t *testing.T) {
		r, held, wanted := newReplica(t), push(t, "11", proxy(t, "amd64", "held")), push(t, "12", proxy(t, "amd64", "wanted"))
		r.find(held, "", "amd64")
		registry.Kill()
		_ = r.fails(wanted, "", "amd64", "the registry cannot be reached")
		expectSidecar(t, r.read(r.find(held, "", "amd64")), "held")
		programs.Check(t, registry.Start(t.Context()))
		pkg, _ := r.await(wanted, "", "amd64", func(err error) bool { return err == nil })
		expectSidecar(t, r.read(pkg), "wanted")
	})
}
