// Command find prints the paths of the named programs, which it fetches or
// builds on first use. With -path it prints their directories as a search path.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mesh.internal/onboarding/lab/programs"
)

func main() {
	asPath := flag.Bool("path", false, "print the programs' directories, joined by colons")
	flag.Parse()
	var dirs []string
	for _, name := range flag.Args() {
		path, err := programs.Find(context.Background(), name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		dirs = append(dirs, filepath.Dir(path))
		if !*asPath {
			fmt.Println(path)
		}
	}
	if *asPath {
		fmt.Println(strings.Join(slices.Compact(dirs), ":"))
	}
}
