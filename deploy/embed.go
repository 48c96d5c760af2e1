// Package deploy contains the files that install Perch.
package deploy

import "embed"

// Chart contains the Helm chart in the folder chart, with the definition of each of Perch's kinds as chart/crds/*.yaml.
//
//go:embed all:chart
var Chart embed.FS
