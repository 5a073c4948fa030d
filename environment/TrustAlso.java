// Makes this Java trust the authorities in a PEM file: java TrustAlso.java FILE.
// A Java from conda-forge knows only the public ones, so behind a company's proxy Spark could download no jar.

void main(String[] arguments) throws Exception {
    Path file = Path.of(System.getProperty("java.home"), "lib", "security", "cacerts");
    char[] password = "changeit".toCharArray(); // every JDK's
    KeyStore store = KeyStore.getInstance(file.toFile(), password);
    try (var pem = new FileInputStream(arguments[0])) {
        for (var authority : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
            if (store.getCertificateAlias(authority) == null) {
                store.setCertificateEntry("system-" + store.size(), authority);
            }
        }
    }
    Files.delete(file); // it is a hard link into conda's package cache
    try (var out = Files.newOutputStream(file)) {
        store.store(out, password);
    }
}
