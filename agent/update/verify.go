package update

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/api/agentpackage"
	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const maxKeyFiles = 64

var checksumLine = regexp.MustCompile(`(?m)^([0-9a-f]{64}) [ *](\S+)$`)

// Refusal is a reason not to install a package that waiting will not cure.
type Refusal struct{ error }

func refuse(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// CheckVersion refuses a version below the host's floor, which is the first that it installed unless its owner has set a minimum.
func (s System) CheckVersion(version, minimum string) error {
	floor, origin := agentpackage.Version(minimum), "its updates.minimumVersion"
	if minimum == "" {
		first, err := s.firstInstalled()
		if err != nil {
			return Refusal{err}
		}
		floor, origin = first.Version, "the version that it first installed"
	}
	if deb.CompareVersions(version, floor) < 0 {
		return refuse("agent %s is too old: the host accepts nothing below %s, %s; only its owner can lower that, with updates.minimumVersion in the agent's configuration",
			version, floor, origin)
	}
	return nil
}

// Verify checks that a key which the host trusts has signed a release's digest, as that of the package with a name.
func (s System) Verify(name agentpackage.Name, release *onboardingv1.AgentRelease) error {
	switch {
	case max(len(release.GetChecksums()), len(release.GetSignature()), len(release.GetKey())) > agentpackage.MaxTextSize:
		return refuse("the checksums, the signature or the key of agent %s is larger than %d KiB", name.Version, agentpackage.MaxTextSize>>10)
	case release.GetSize() < 0 || release.GetSize() > agentpackage.MaxSize:
		return refuse("%s is larger than %d MiB", name, agentpackage.MaxSize>>20)
	case len(release.GetSignature()) == 0 || len(release.GetChecksums()) == 0:
		return refuse("agent %s is not signed; give the plane the files that `make release` makes, with %s and %s",
			name.Version, agentpackage.ChecksumsFile, agentpackage.SignatureFile)
	}
	if err := s.checkSignature(name.Version, release); err != nil {
		return err
	}
	var listed bool
	var actual string
	for _, line := range checksumLine.FindAllStringSubmatch(string(release.GetChecksums()), -1) {
		digest, file := line[1], line[2]
		if digest == release.GetSha256() && file == name.String() {
			return nil
		}
		listed = listed || file == name.String()
		if digest == release.GetSha256() {
			actual = file
		}
	}
	switch {
	case actual != "":
		return refuse("what the plane has as %s is %s, which is for another architecture, format or version; copy the release to the plane again", name, actual)
	case !listed:
		return refuse("the signed release does not list %s; give the plane a release that has this version for this architecture", name)
	}
	return refuse("the plane's %s is not the file that was signed: it is cut short or altered; copy the release to the plane again", name)
}

func (s System) checkSignature(version string, release *onboardingv1.AgentRelease) error {
	held, unreadable := s.heldKeys()
	trusted := append(successors(held, s.presentKey(held), release.GetKey()), held...)
	_, err := openpgp.CheckArmoredDetachedSignature(trusted, bytes.NewReader(release.GetChecksums()), bytes.NewReader(release.GetSignature()), nil)
	switch {
	case err == nil:
		return nil
	case unreadable != nil:
		return refuse("cannot verify agent %s: %w", version, unreadable)
	case len(held) == 0:
		return refuse("cannot verify agent %s: the host holds no release key; put the release's %s in %s", version, agentpackage.KeyFile, KeysDir)
	case errors.Is(err, pgperrors.ErrUnknownIssuer):
		return refuse("agent %s is signed by a key that the host does not hold, and that the key of its present release has not signed; "+
			"if the release key has changed, sign the new key with the old one and make the release again", version)
	}
	return refuse("the signature of agent %s is not valid (%w); check the host's clock, and copy the release to the plane again", version, err)
}

// heldKeys returns the keys of every file that can be read, and the fault of one that cannot.
func (s System) heldKeys() (keys openpgp.EntityList, problem error) {
	entries, err := os.ReadDir(s.path(KeysDir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if len(entries) > maxKeyFiles {
		return nil, fmt.Errorf("%s has more than %d files; remove some", KeysDir, maxKeyFiles)
	}
	for _, entry := range entries {
		// An editor's backup, or a key that the owner has renamed to put it out of use, is not trusted.
		if !strings.EqualFold(filepath.Ext(entry.Name()), ".asc") {
			continue
		}
		found, err := config.ReadFile(s.path(KeysDir, entry.Name()), parseKeys)
		keys = append(keys, found...)
		if err != nil {
			problem = err
		}
	}
	// A key may be in two files, as the package brought it and as its owner has since revoked it.
	revoked := slices.DeleteFunc(slices.Clone(keys), func(key *openpgp.Entity) bool { return !key.Revoked(time.Now()) })
	return append(revoked, keys...), problem
}

// parseKeys reads each block of a file, which may be several exported keys one after another.
func parseKeys(path, text string) (keys openpgp.EntityList, _ error) {
	const end = "-----END PGP PUBLIC KEY BLOCK-----"
	for i, block := range strings.SplitAfter(text, end) {
		if i > 0 && !strings.Contains(block, "-----BEGIN") {
			continue
		}
		found, err := openpgp.ReadArmoredKeyRing(strings.NewReader(block))
		if err != nil {
			return keys, fmt.Errorf("%s is not a key as `gpg --armor --export` writes it (%w); replace it or remove it", path, err)
		}
		keys = append(keys, found...)
	}
	return keys, nil
}

// presentKey returns the key that came with the installed package, as the host holds it, or nil if the owner has deleted or revoked it.
// Only this one can bring in a new key. Otherwise an early key would go on vouching for a later one that was stolen and has been deleted.
func (s System) presentKey(held openpgp.EntityList) *openpgp.Entity {
	packaged, _ := config.ReadFile(s.path("/usr/share/onboarding-agent/release-key.asc"), parseKeys)
	if len(packaged) == 0 {
		return nil
	}
	var present *openpgp.Entity
	for _, key := range held {
		if !sameKey(key, packaged[0]) {
			continue
		}
		if _, usable := key.CertificationKey(time.Now()); !usable {
			return nil
		}
		present = key
	}
	return present
}

func sameKey(a, b *openpgp.Entity) bool {
	return bytes.Equal(a.PrimaryKey.Fingerprint, b.PrimaryKey.Fingerprint)
}

// successors returns those of some offered keys that the present one has certified, as `gpg --sign-key` does.
func successors(held openpgp.EntityList, present *openpgp.Entity, offered []byte) (signed openpgp.EntityList) {
	// Keys that cannot be read are keys that the host does not trust.
	keys, _ := openpgp.ReadArmoredKeyRing(bytes.NewReader(offered))
	for _, key := range keys {
		// The plane's copy of a held key could lack its revocation or its expiry, so the host's own copy is the one that counts.
		isHeld := slices.ContainsFunc(held, func(own *openpgp.Entity) bool { return sameKey(own, key) })
		if present != nil && !isHeld && certifies(present, key) {
			signed = append(signed, key)
		}
	}
	return signed
}

func certifies(signer, key *openpgp.Entity) bool {
	for _, identity := range key.Identities {
		for _, signature := range identity.Signatures {
			if signature.SigType != packet.SigTypeCertificationRevocation && !signature.SigExpired(time.Now()) &&
				signer.PrimaryKey.VerifyUserIdSignature(identity.Name, key.PrimaryKey, signature) == nil {
				return true
			}
		}
	}
	return false
}
