package agentstream.scaladsl

import agentstream.{Bytes, Codec, Codecs as Java, Field, Json, Result}
import java.time.{Duration, LocalDate, OffsetDateTime}
import scala.collection.immutable.{ArraySeq, VectorMap}
import scala.jdk.CollectionConverters.*
import scala.jdk.OptionConverters.*
import scala.reflect.ClassTag

/** The Java codecs, with Scala's classes in place of Java's. For generated code. */
object Codecs {
  val NULL: Codec[Unit] = Java.NULL.map(_ => (), _ => agentstream.Unit.VALUE)
  val BOOL: Codec[Boolean] = unboxed(Java.BOOL)
  val INT: Codec[Long] = unboxed(Java.INT)
  val I8: Codec[Int] = unboxed(Java.I8)
  val I16: Codec[Int] = unboxed(Java.I16)
  val I32: Codec[Int] = unboxed(Java.I32)
  val I64: Codec[Long] = unboxed(Java.I64)
  val U8: Codec[Int] = unboxed(Java.U8)
  val U16: Codec[Int] = unboxed(Java.U16)
  val U32: Codec[Long] = unboxed(Java.U32)
  val U64: Codec[BigInt] = Java.U64.map(BigInt(_), _.bigInteger)
  val FLOAT: Codec[Double] = unboxed(Java.FLOAT)
  val STR: Codec[String] = Java.STR
  val BYTES: Codec[ArraySeq[Byte]] =
    Java.BYTES.map(bytes => ArraySeq.unsafeWrapArray(bytes.toByteArray), bytes => Bytes.of(bytes.toArray))
  val DATETIME: Codec[OffsetDateTime] = Java.DATETIME
  val DATE: Codec[LocalDate] = Java.DATE
  val DURATION: Codec[Duration] = Java.DURATION
  val UUID: Codec[java.util.UUID] = Java.UUID
  val DECIMAL: Codec[BigDecimal] = Java.DECIMAL.map(BigDecimal.exact(_), _.bigDecimal)
  val JSON: Codec[Json] = Java.JSON

  def literal[A](values: A*): Codec[A] = Java.literal(values.asJava)

  def enumeration[A](members: (A, Any)*): Codec[A] = {
    val wire = members.toMap
    Java.enumeration[A](members.map(_._1).asJava, wire(_))
  }

  def list[A](item: Codec[A]): Codec[Seq[A]] = Java.list(item).map(_.asScala.toVector, _.asJava)

  def set[A](item: Codec[A]): Codec[Set[A]] = Java.set(item).map(set => distinct(set.asScala.toSet, set.size), _.asJava)

  def dict[K, V](key: Codec[K], value: Codec[V]): Codec[Map[K, V]] =
    Java.dict(key, value).map(map => distinct(VectorMap.from(map.asScala), map.size), _.asJava)

  def optional[A](value: Codec[A]): Codec[Option[A]] = Java.optional(value).map(_.toScala, _.toJava)

  def result[A, E](ok: Codec[A], err: Codec[E]): Codec[Either[E, A]] = Java.result(ok, err).map(
    {
      case good: Result.Ok[A, E] => Right(good.value)
      case bad => Left(bad.asInstanceOf[Result.Err[A, E]].error)
    },
    _.fold(new Result.Err[A, E](_), new Result.Ok[A, E](_)),
  )

  def stream[A](item: Codec[A]): Codec[AgentStream[A]] = Java.stream(item).map(AgentStream(_), _.asJava)

  def tuple[A <: Tuple](items: Codec[?]*): Codec[A] = Java.tuple[A](
    parts => Tuple.fromArray(Array.tabulate(items.size)(parts.get[AnyRef])).asInstanceOf[A],
    _.toArray,
    items*
  )

  def record[A](make: Java.Parts => A, parts: A => Seq[Any], fields: Field*): Codec[A] =
    Java.record[A](make(_), value => forJava(parts(value)), fields*)

  /** A field that may be missing, and then reads as `default`. */
  def defaulted[A](name: String, codec: Codec[A], default: A | Omitted.type): Field =
    Field.defaulted[Any](name, codec.asInstanceOf[Codec[Any]], () => forJava(Seq(default)).head)

  /** A field whose default is `Omitted`. */
  def present[A](parts: Java.Parts, index: Int): Option[A] = Option(parts.get[AnyRef](index)).asInstanceOf[Option[A]]

  def member[A, M <: A](tag: String, codec: Codec[M])(using held: ClassTag[M]): Java.Member[A] =
    Java.member[A](tag, held.runtimeClass, codec)

  def union[A](members: Java.Member[A]*): Codec[A] = Java.union(members.asJava)

  /** A codec that is made at its first use, so that types can refer to each other. */
  def deferred[A](make: => Codec[A]): Codec[A] = Java.`lazy`(() => make)

  private[scaladsl] def forJava(values: Seq[Any]): Array[AnyRef] =
    values.map(value => if (value == Omitted) null else value.asInstanceOf[AnyRef]).toArray

  // Generic code holds Scala's numbers as Java's boxes.
  private def unboxed[A](codec: Codec[?]): Codec[A] = codec.asInstanceOf[Codec[A]]

  // Scala takes more values for equal than Java does, such as 1.5 and 1.50.
  private def distinct[C <: Iterable[?]](converted: C, size: Int): C = {
    require(converted.size == size, "an element or a key is repeated")
    converted
  }
}
