import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** HDFS and YARN in one process, until it is killed: java MiniHadoop.java NAME=VALUE... It writes conf/ for clients. */
void main(String[] properties) throws Exception {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
        error.printStackTrace();
        Runtime.getRuntime().halt(1); // otherwise the started daemons keep the JVM alive
    });
    Configuration configuration = new YarnConfiguration();
    for (String property : properties) {
        configuration.set(property.split("=", 2)[0], property.split("=", 2)[1]);
    }
    var hdfs = new MiniDFSCluster.Builder(configuration, new File("hdfs").getAbsoluteFile()).build();
    hdfs.waitActive();
    configuration.unset("net.topology.node.switch.mapping.impl"); // HDFS set a class that Spark lacks
    var yarn = new MiniYARNCluster("yarn", 1, 1, 1);
    yarn.init(configuration);
    yarn.start();
    yarn.waitForNodeManagersToConnect(600_000);
    try (var stream = Files.newOutputStream(Files.createDirectories(Path.of("conf")).resolve("core-site.xml"))) {
        yarn.getConfig().writeXml(stream);
    }
    Files.copy(Path.of("conf/core-site.xml"), Path.of("conf/yarn-site.xml"));
    IO.println("ready at " + hdfs.getURI());
    Thread.currentThread().join();
}
