package sops

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

// dotenvFile holds the lines that are not metadata.
type dotenvFile struct {
	meta  metadata
	lines []string
}

var dotenvKey = regexp.MustCompile(`^sops_(?:key_groups__list_(\d)__map_)?age__list_\d+__map_enc$`)

func parseDotenv(text []byte) (document, error) {
	var file dotenvFile
	for line := range strings.Lines(string(text)) {
		line = strings.TrimRight(line, "\r\n")
		switch key, value, isPair := strings.Cut(line, "="); {
		case line == "":
		case !isPair && line[0] != '#':
			return nil, errMalformed
		case strings.HasPrefix(key, "sops_"):
			file.meta.set(key, strings.ReplaceAll(value, `\n`, "\n"))
		default:
			file.lines = append(file.lines, line)
		}
	}
	return &file, nil
}

func (m *metadata) set(key, value string) {
	switch found := dotenvKey.FindStringSubmatch(key); {
	case key == "sops_mac":
		m.MAC = value
	case key == "sops_lastmodified":
		m.LastModified = value
	case key == "sops_mac_only_encrypted":
		m.MACOnlyEncrypted = value == "true"
	case found != nil:
		group, _ := strconv.Atoi(found[1])
		for len(m.KeyGroups) <= group {
			m.KeyGroups = append(m.KeyGroups, keyGroup{})
		}
		m.KeyGroups[group].Age = append(m.KeyGroups[group].Age, wrappedKey{value})
	}
}

func (f *dotenvFile) metadata() metadata { return f.meta }

func (f *dotenvFile) open(o *opener) ([]byte, error) {
	var text bytes.Buffer
	for _, line := range f.lines {
		if note, is := strings.CutPrefix(line, "#"); is {
			text.WriteString(commentLine(o.comment(note, nil)))
			continue
		}
		key, written, _ := strings.Cut(line, "=")
		value, _, err := o.value(strings.ReplaceAll(written, `\n`, "\n"), []string{key})
		if err != nil {
			return nil, err
		}
		text.WriteString(key + "=" + strings.ReplaceAll(macText(value), "\n", `\n`) + "\n")
	}
	return text.Bytes(), nil
}
