package config

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// toUTF8 undoes what editors do to a text: UTF-16, byte-order marks and CRLF.
func toUTF8(raw []byte) (string, error) {
	text := string(raw)
	if order := utf16Order(raw); order != nil {
		if len(raw)%2 != 0 {
			return "", errors.New("it starts as UTF-16 but does not end as UTF-16; save it as UTF-8")
		}
		units := make([]uint16, len(raw)/2)
		for i := range units {
			units[i] = order.Uint16(raw[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.ReplaceAll(strings.TrimLeft(text, "\ufeff"), "\r\n", "\n")
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save it as UTF-8", number)
		}
	}
	return text, nil
}

// utf16Order recognises UTF-16 by its mark, or by the zero beside a first ASCII character.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2:
		return nil
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}), raw[0] != 0 && raw[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}), raw[0] == 0 && raw[1] != 0:
		return binary.BigEndian
	}
	return nil
}

var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB]..\\u....|\\.`)

// jsonToYAML rewrites the two escapes of JSON that the YAML parser lacks: \/ and surrogate pairs.
func jsonToYAML(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return jsonEscape.ReplaceAllStringFunc(text, func(escape string) string {
		var meaning string
		if json.Unmarshal([]byte(`"`+escape+`"`), &meaning) != nil {
			return escape
		}
		return strings.TrimSuffix(strconv.QuoteToASCII(meaning)[1:], `"`)
	})
}

// parseRoots reads PEM certificates. Consoles turn the line breaks of a
// variable into spaces or a literal \n, so it does not rely on them.
func parseRoots(origin, text string) ([]*x509.Certificate, error) {
	const begin, end = "-----BEGINCERTIFICATE-----", "-----ENDCERTIFICATE-----"
	text = strings.Join(strings.Fields(strings.NewReplacer(`\n`, "", `\r`, "").Replace(text)), "")
	if text == "" {
		return nil, nil
	}
	var roots []*x509.Certificate
	for i, block := range strings.Split(text, begin)[1:] {
		encoded, _, closed := strings.Cut(block, end)
		der, decodeErr := base64.StdEncoding.DecodeString(encoded)
		root, parseErr := x509.ParseCertificate(der)
		if !closed || decodeErr != nil || parseErr != nil {
			return nil, fmt.Errorf("cannot read %s: certificate %d is cut short or altered; copy it again", origin, i+1)
		}
		roots = append(roots, root)
	}
	if len(roots) == 0 {
		return nil, fmt.Errorf("cannot read %s: it holds no certificate; it should hold the PEM text itself, not a path", origin)
	}
	return roots, nil
}
