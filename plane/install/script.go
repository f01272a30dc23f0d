// Package install gets the agent onto a bare host: it serves the packages and
// the install script, and writes the line and the user data that fetch them.
package install

import (
	_ "embed"
	"encoding/pem"
	"net/url"
	"strings"
)

//go:embed install.sh
var scriptTemplate string

// Script returns the install script of the plane at endpoint (host:port). An
// empty trustBundle means the host's own roots, here and throughout the package.
func Script(endpoint string, trustBundle []byte) string {
	return strings.NewReplacer("@URL@", quote(baseURL(endpoint)), "@ROOTS@", quotedRoots(trustBundle)).Replace(scriptTemplate)
}

// fetchScript is the command that saves install.sh in the working directory.
func fetchScript(endpoint, rootsFile string) string {
	command := "curl -fsSgO --max-time 30 "
	if rootsFile != "" {
		command += "--cacert " + rootsFile + " "
	}
	return command + quote(baseURL(endpoint)+"/install.sh")
}

func baseURL(endpoint string) string {
	return (&url.URL{Scheme: "https", Host: endpoint, Path: "/install"}).String()
}

// certificates returns the bundle's certificates and nothing else: no comment,
// and no key that was left in the file by mistake.
func certificates(bundle []byte) string {
	var text strings.Builder
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			text.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
		}
	}
	return text.String()
}

// quotedRoots is the bundle as one line, for printf's %b.
func quotedRoots(bundle []byte) string {
	return quote(strings.ReplaceAll(certificates(bundle), "\n", `\n`))
}

func quote(word string) string {
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
