// Command sbom prints a CycloneDX bill of materials for Go binaries, from what the linker has recorded in them.
//
//	sbom VERSION BINARY...
package main

import (
	"cmp"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strings"
)

type document struct {
	Format       string       `json:"bomFormat"`
	SpecVersion  string       `json:"specVersion"`
	Version      int          `json:"version"`
	Components   []component  `json:"components"`
	Dependencies []dependency `json:"dependencies"`
}

type component struct {
	Ref     string `json:"bom-ref"`
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	URL     string `json:"purl,omitempty"`
}

type dependency struct {
	Ref string   `json:"ref"`
	On  []string `json:"dependsOn"`
}

func main() {
	if err := run(os.Stdout, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run lists each program once, with the modules that any of its platforms links.
func run(out io.Writer, args []string) error {
	if len(args) < 2 {
		return errors.New("usage: sbom VERSION BINARY [BINARY ...]")
	}
	components, links := map[string]component{}, map[string][]string{}
	for _, file := range args[1:] {
		info, err := buildinfo.ReadFile(file)
		if err != nil {
			return fmt.Errorf("cannot list the modules of a binary: %w", err)
		}
		program := path.Base(info.Path)
		components[program] = component{Ref: program, Type: "application", Name: program, Version: args[0]}
		// Scanners know Go's own library by this name.
		for _, module := range append(info.Deps, &debug.Module{Path: "stdlib", Version: strings.TrimPrefix(info.GoVersion, "go")}) {
			module = cmp.Or(module.Replace, module)
			url := "pkg:golang/" + module.Path + "@" + strings.ReplaceAll(module.Version, "+", "%2B")
			components[url] = component{Ref: url, Type: "library", Name: module.Path, Version: module.Version, URL: url}
			links[program] = append(links[program], url)
		}
	}
	bill := document{Format: "CycloneDX", SpecVersion: "1.5", Version: 1}
	for _, ref := range slices.Sorted(maps.Keys(components)) {
		bill.Components = append(bill.Components, components[ref])
		if on := links[ref]; on != nil {
			slices.Sort(on)
			bill.Dependencies = append(bill.Dependencies, dependency{ref, slices.Compact(on)})
		}
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(bill)
}
