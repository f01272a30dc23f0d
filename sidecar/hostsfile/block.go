package hostsfile

import (
	"slices"
	"strings"
)

// Every line of the block ends in the tag. So a line that someone adds inside
// it, or the loss of its first or last line, cannot cost the user anything.
const (
	tag   = "# onboarding-agent"
	begin = "# BEGIN mesh names. Lines that end like this one are rewritten. "
	end   = "# END mesh names. "

	// The first line notes what else must be undone.
	addedNewline = "(added a line break) "
	addedFile    = "(made this file) "
)

// content is a file's text, or its absence.
type content struct {
	text   string
	exists bool
}

// withoutBlock returns the file as it would be had the block never been added.
func withoutBlock(file content) content {
	var own strings.Builder
	newlineAt, made := -1, false
	for line := range strings.Lines(file.text) {
		switch {
		case !strings.HasSuffix(strings.TrimSpace(line), " "+tag):
			own.WriteString(line)
		case strings.HasPrefix(line, begin+addedNewline):
			newlineAt = own.Len()
		case strings.HasPrefix(line, begin+addedFile):
			made = true
		}
	}
	text := own.String()
	if newlineAt == len(text) {
		text = strings.TrimSuffix(text, "\n")
	}
	return content{text: text, exists: file.exists && (!made || text != "")}
}

// withBlock returns the file with the records at its end. A name that the
// user's own lines define is left to them.
func withBlock(file content, records []record) content {
	file = withoutBlock(file)
	if len(records) == 0 {
		return file
	}
	taken := namesIn(file.text)
	var out strings.Builder
	out.WriteString(file.text)
	switch {
	case !file.exists:
		out.WriteString(begin + addedFile)
	case file.text != "" && !strings.HasSuffix(file.text, "\n"):
		out.WriteString("\n" + begin + addedNewline)
	default:
		out.WriteString(begin)
	}
	out.WriteString(tag + "\n")
	for _, r := range records {
		free := slices.DeleteFunc([]string{r.name, r.alias, r.short}, func(name string) bool { return name == "" || taken[name] })
		if names := " " + strings.Join(free, " "); len(free) > 0 {
			out.WriteString(r.ip.String() + names + " " + tag + "\n")
		}
	}
	out.WriteString(end + tag + "\n")
	return content{text: out.String(), exists: true}
}

func namesIn(text string) map[string]bool {
	names := map[string]bool{}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(strings.ToLower(line)) {
			names[strings.TrimSuffix(word, ".")] = true
		}
	}
	return names
}
