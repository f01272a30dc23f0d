package inspect

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/logfile"
)

const (
	// maxRead is how much of the end of a file is looked at.
	maxRead      = 8 << 20
	pollInterval = 250 * time.Millisecond
)

// lineTime finds the time in the agent's format, in Istio's two, and in Envoy's access log.
var lineTime = regexp.MustCompile(`^(?:time=|\[|\{.*?time":")?(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d))`)

// readFile writes the agent's lines of a file, or else all the others, since the two may share it.
func readFile(ctx context.Context, path string, wanted span, ofAgent bool, out io.Writer) error {
	file, err := logfile.OpenToRead(path)
	if err != nil {
		return fmt.Errorf("cannot read the log: %w", err)
	}
	defer file.Close()
	for offset := int64(0); ; wanted = (span{tail: maxRead, follow: true}) {
		var text []byte
		if text, offset, err = readLines(file, offset); err != nil {
			return fmt.Errorf("cannot read the log: %w", err)
		}
		if _, err := out.Write(choose(text, wanted, ofAgent)); err != nil {
			return err
		}
		if !wanted.follow || !backoff.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

// readLines returns the whole lines after an offset, and the offset after them.
func readLines(file *os.File, offset int64) (text []byte, next int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	// Rotation empties the file.
	if info.Size() < offset {
		offset = 0
	}
	start := max(offset, info.Size()-maxRead)
	if text, err = io.ReadAll(io.NewSectionReader(file, start, info.Size()-start)); err != nil {
		return nil, 0, err
	}
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	next = start + int64(len(text))
	if start > offset {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return text, next, nil
}

// choose returns the wanted lines. One with no time belongs to the one before.
func choose(text []byte, wanted span, ofAgent bool) []byte {
	var lines [][]byte
	recent := wanted.since.IsZero()
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte("time=")) != ofAgent {
			continue
		}
		if !recent {
			if found := lineTime.FindSubmatch(line); found != nil {
				at, _ := time.Parse(time.RFC3339, string(found[1]))
				recent = !at.Before(wanted.since)
			}
		}
		if recent {
			lines = append(lines, line)
		}
	}
	return bytes.Join(lines[max(0, len(lines)-wanted.tail):], nil)
}
