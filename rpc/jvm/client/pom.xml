<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>agentstream</groupId>
    <artifactId>agentstream-jvm</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>agentstream-client</artifactId>
  <description>The Java client, which generated Java and Scala code calls</description>

  <dependencies>
    <dependency>
      <groupId>com.fasterxml.jackson.dataformat</groupId>
      <artifactId>jackson-dataformat-cbor</artifactId>
      <version>2.21.4</version>
    </dependency>
  </dependencies>
</project>
