// Loaded before the first paint, so that a chosen theme never flashes the other.
document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
