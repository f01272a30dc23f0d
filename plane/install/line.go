package install

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// LongLine returns a shell line that takes a bare host into the mesh. It carries
// the plane's roots, so nothing unverified is run, and it keeps the token out
// of the process list.
func LongLine(endpoint string, trustBundle []byte, token string) string {
	return "(" + joinSteps(endpoint, trustBundle, "echo "+quote(token)+" >token") + ")"
}

// ShortLine does the same with a hash in place of the roots. It downloads the first script, which holds them,
// and runs it only if it has that hash. Until then it cannot verify a private CA.
func ShortLine(endpoint string, trustBundle []byte, shortToken string) string {
	flags, url := "-fsS", baseURL(endpoint)+"/run"
	if certificates(trustBundle) != "" {
		flags += "k"
	}
	if strings.Contains(endpoint, "[") {
		flags += "g"
	}
	// Nobody can find a second text for 128 bits of a hash. The text goes through printf, since echo would
	// take `\c` as its end and leave the rest unchecked. grep has no ^, which zsh can take for a pattern.
	// head keeps an endless answer from filling the host's memory.
	sum := sha256.Sum256([]byte(firstScript(endpoint, trustBundle)))
	return fmt.Sprintf(`(t=%s;s=$(curl %sm30 %s|head -c99k);printf %%s "$s"|sha256sum|grep -q %x||s='echo Plane unreachable or line outdated;false';eval "$s")`,
		quoteIfNeeded(shortToken), flags, quoteIfNeeded(url), sum[:16])
}

// firstScript has the plane complete the short token in $t, and then joins. Lines that have been handed out hold
// the hash of this text, so it must never change: serve another text at another path.
func firstScript(endpoint string, trustBundle []byte) string {
	curl := "curl -fsSg --max-time 30 "
	if certificates(trustBundle) != "" {
		curl += "--cacert ca.pem "
	}
	return joinSteps(endpoint, trustBundle, `printf %s "$t" | `+curl+"--data-binary @- -o token "+quote(baseURL(endpoint)+"/token"))
}

// joinSteps ends with the install script's arguments, so that a user can add to them.
func joinSteps(endpoint string, trustBundle []byte, saveToken string) string {
	steps := []string{`d=$(mktemp -d)`, `trap 'rm -r "$d"' EXIT`, `cd "$d"`}
	rootsFile := ""
	if certificates(trustBundle) != "" {
		rootsFile = "ca.pem"
		steps = append(steps, "printf %b "+quotedRoots(trustBundle)+" >"+rootsFile)
	}
	steps = append(steps, saveToken, fetchScript(endpoint, rootsFile), `$([ "$(id -u)" = 0 ] || echo sudo -E) sh install.sh token`)
	return strings.Join(steps, " && ")
}

func quoteIfNeeded(word string) string {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:") == "" {
		return word
	}
	return quote(word)
}
