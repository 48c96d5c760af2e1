package render

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
)

// content identifies an output, in whatever order and files its objects came. It is keyed with the data keys of the
// decrypted files, so only someone who can read them all can test a guess against it.
func content(out *Output, dataKeys []string) (string, error) {
	sum := hmac.New(sha256.New, []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(dataKeys))), "")))
	var digests []string
	for _, object := range out.Objects {
		one := sha256.New()
		if err := json.NewEncoder(one).Encode(object.Object); err != nil {
			return "", err
		}
		digests = append(digests, string(one.Sum(nil)))
	}
	slices.Sort(digests)
	sum.Write([]byte(strings.Join(digests, "")))
	if out.Chart != nil {
		writeChart(sum, out.Chart)
		if err := json.NewEncoder(sum).Encode(out.Values); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16]), nil
}

func writeChart(w io.Writer, chart *chartv2.Chart) {
	fmt.Fprintf(w, "chart %d %d\n", len(chart.Raw), len(chart.Dependencies()))
	for _, file := range chart.Raw {
		fmt.Fprintf(w, "%q %d\n%s", file.Name, len(file.Data), file.Data)
	}
	for _, dependency := range chart.Dependencies() {
		writeChart(w, dependency)
	}
}
