// Package compat tests what the usual scenarios cannot: native histograms, and an upgrade from an earlier Perch.
// Its tests have the build tag soak, like all that is too slow for CI: run make compat.
package compat
