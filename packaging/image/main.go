// Command image builds the container images and pushes them, with no Docker daemon. `make image` and `make agent-image` run it.
//
//	image build DIRECTORY VERSION PACKAGES ARCH=PLANE...    writes an OCI layout, with an image for each ARCH
//	image agent DIRECTORY VERSION LIBRARIES ARCH=AGENT...   writes one of the agent's image
//	image wrap DIRECTORY COPY                               copies one, in the form that an archive needs
//	image push DIRECTORY REFERENCE                          pushes one, with the credentials of `docker login`
//
// PACKAGES is a directory with the agent's packages, and LIBRARIES one that libraries.sh has filled.
// PLANE and AGENT are binaries. Equal inputs give equal bytes.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) >= 5 && args[0] == "build":
		return build(args[1], args[2], args[3], args[4:])
	case len(args) >= 5 && args[0] == "agent":
		return buildAgent(args[1], args[2], args[3], args[4:])
	case len(args) == 3 && args[0] == "wrap":
		return wrap(args[1], args[2])
	case len(args) == 3 && args[0] == "push":
		return push(args[1], args[2])
	}
	return errors.New("usage: image build DIRECTORY VERSION PACKAGES ARCH=PLANE... | image agent DIRECTORY VERSION LIBRARIES ARCH=AGENT... | image wrap DIRECTORY COPY | image push DIRECTORY REFERENCE")
}

func push(dir, to string) error {
	const example = "`make push-image IMAGE=registry.example.com/onboarding-plane:0.1.0`"
	if to == "" {
		return errors.New("IMAGE is not set on make's command line; run " + example)
	}
	// Strict, so that a forgotten registry does not mean a public one.
	tag, err := name.NewTag(to, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("cannot push to %q: %w; name a registry and a tag, as in %s", to, err, example)
	}
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return fmt.Errorf("cannot read the image: %w; run `make image` first, or for the agent's `make agent-image`", err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		fix := "check the registry's address and certificate, and that it is running"
		if _, refused := errors.AsType[*transport.Error](err); refused {
			fix = "check the repository's name, and log in with `docker login` or `podman login`"
		}
		return fmt.Errorf("cannot push to %s: %w; %s", tag, err, fix)
	}
	fmt.Printf("Pushed %s@%s\n", tag, digest)
	return nil
}
