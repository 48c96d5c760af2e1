package sops

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"hash"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	cipherPrefix = "ENC[AES256_GCM,"
	// maxDepth keeps the cost of the paths, which every value is bound to, in proportion.
	maxDepth = 200
)

var cipherFields = regexp.MustCompile(`^,iv:([^,]+),tag:([^,]+),type:(\w+)\]$`)

// sealed is one encrypted value, with its parts in base64.
type sealed struct{ data, iv, tag, kind string }

func parseSealed(value string) (sealed, bool) {
	rest, is := strings.CutPrefix(value, cipherPrefix+"data:")
	if !is {
		return sealed{}, false
	}
	data, _, _ := strings.Cut(rest, ",")
	fields := cipherFields.FindStringSubmatch(rest[len(data):])
	if fields == nil {
		return sealed{}, false
	}
	return sealed{data, fields[1], fields[2], fields[3]}, true
}

// IsCiphertext reports whether a value is one that SOPS encrypted.
func IsCiphertext(value string) bool {
	_, is := parseSealed(value)
	return is
}

func (s sealed) open(key []byte, boundTo string) (string, error) {
	var parts [3][]byte
	for i, text := range []string{s.data, s.tag, s.iv} {
		var err error
		if parts[i], err = base64.StdEncoding.DecodeString(text); err != nil {
			return "", errChanged
		}
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return "", errChanged
	}
	gcm, err := cipher.NewGCMWithNonceSize(block, len(parts[2]))
	if err != nil {
		return "", errChanged
	}
	text, err := gcm.Open(nil, parts[2], append(parts[0], parts[1]...), []byte(boundTo))
	if err != nil {
		return "", errChanged
	}
	return string(text), nil
}

// comment is what an encrypted comment among a list's items opens to.
type comment string

// opener decrypts a file's values one by one, and sums them for the MAC.
//
// It takes a value as encrypted if it looks so. That makes the options that choose values, such as encrypted_regex,
// needless here: the MAC holds the file to what SOPS wrote.
type opener struct {
	key              []byte
	filler           string
	macOnlyEncrypted bool
	sum              hash.Hash
	values           []string
}

func newOpener(key []byte, meta metadata) *opener {
	o := &opener{key: key, macOnlyEncrypted: meta.MACOnlyEncrypted, sum: sha512.New()}
	if o.macOnlyEncrypted {
		// This start keeps the two kinds of MAC apart.
		start := sha256.Sum256([]byte("sops"))
		o.sum.Write(start[:])
	}
	return o
}

// value opens one scalar. The path has the keys that lead to it, and no list indexes.
func (o *opener) value(value any, path []string) (_ any, wasSealed bool, _ error) {
	text, _ := value.(string)
	s, is := parseSealed(text)
	switch {
	case !is:
		if !o.macOnlyEncrypted {
			o.sum.Write([]byte(macText(value)))
		}
		return value, false, nil
	case s.kind == "comment":
		return comment(o.comment(text, path)), true, nil
	case o.key == nil:
		return o.filler, true, nil
	}
	text, err := s.open(o.key, strings.Join(path, ":")+":")
	if err != nil {
		return nil, true, err
	}
	if value, err = typed(text, s.kind); err != nil {
		return nil, true, errChanged
	}
	o.sum.Write([]byte(macText(value)))
	if s.kind == "bool" {
		text = strings.ToLower(text)
	}
	o.values = append(o.values, text)
	return value, true, nil
}

// comment opens a comment's text, or gives nothing. A parser may hang a comment on a node below the one it was bound to.
func (o *opener) comment(text string, path []string) string {
	s, is := parseSealed(text)
	if !is {
		return text
	}
	for n := len(path); n >= 0; n-- {
		if opened, err := s.open(o.key, strings.Join(path[:n], ":")+":"); err == nil {
			return opened
		}
	}
	return ""
}

func typed(text, kind string) (any, error) {
	switch kind {
	case "str", "bytes":
		return text, nil
	case "int":
		return strconv.ParseInt(text, 10, 64)
	case "float":
		return strconv.ParseFloat(text, 64)
	case "bool":
		return strconv.ParseBool(text)
	case "time":
		return time.Parse(time.RFC3339Nano, text)
	}
	return nil, errChanged
}

func macText(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case time.Time:
		return value.Format(time.RFC3339Nano)
	case bool:
		if value {
			return "True"
		}
		return "False"
	}
	return fmt.Sprint(value)
}

func (o *opener) verify(meta metadata) error {
	s, is := parseSealed(meta.MAC)
	modified, err := time.Parse(time.RFC3339, meta.LastModified)
	if !is || err != nil {
		return errChanged
	}
	want, err := s.open(o.key, modified.Format(time.RFC3339))
	if err != nil || !hmac.Equal([]byte(want), fmt.Appendf(nil, "%X", o.sum.Sum(nil))) {
		return errChanged
	}
	return nil
}
